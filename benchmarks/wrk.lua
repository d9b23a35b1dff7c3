-- Posts one body over and over. Arguments: the body's file, its content type, and a file in
-- which to write each distinct 2xx answer, as a line of hex, for wrk.py to check.

local threads, seen, answers = {}, {}, nil
counts, refused = {}, 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method = "POST"
  wrk.body = assert(io.open(args[1], "rb")):read("*a")
  wrk.headers["Content-Type"] = args[2]
  answers = assert(io.open(args[3], "w"))
end

local function hex(character)
  return string.format("%02x", character:byte())
end

function response(status, headers, body)
  if status < 200 or status > 299 then
    refused = refused + 1
  elseif seen[body] then
    counts[seen[body]] = counts[seen[body]] + 1
  else
    table.insert(counts, 1)
    seen[body] = #counts
    answers:write(body:gsub(".", hex), "\n")
  end
end

function done(summary, latency)
  local thread, errors = threads[1], summary.errors
  print(string.format(
    '{"microseconds": %d, "median": %d, "non_2xx": %d, "socket_errors": %d, "counts": [%s]}',
    summary.duration, latency:percentile(50), thread:get("refused"),
    errors.connect + errors.read + errors.write + errors.timeout,
    table.concat(thread:get("counts"), ",")
  ))
end
