-- Posts one body over and over. Arguments: the body's file, its content type, a file in which to
-- write each distinct 2xx answer, after its length, for wrk.py to check, and the seconds to run.

local ffi = require("ffi")
ffi.cdef([[
  int clock_gettime(int clock, long *time);
  int getpid(void);
  int kill(int process, int signal);
]])

local threads, seen, answers, started, deadline = {}, {}, nil, nil, nil
local time, MONOTONIC, SIGINT = ffi.new("long[2]"), 1, 2
counts, refused, elapsed = {}, 0, 0

local function now()
  ffi.C.clock_gettime(MONOTONIC, time)
  return tonumber(time[0]) + tonumber(time[1]) / 1e9
end

-- wrk's own duration is in whole seconds, but it reports as usual when it is interrupted.
local function stop_early()
  deadline = math.huge
  wrk.thread:stop()
  ffi.C.kill(ffi.C.getpid(), SIGINT)
end

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method = "POST"
  wrk.body = assert(io.open(args[1], "rb")):read("*a")
  wrk.headers["Content-Type"] = args[2]
  answers = assert(io.open(args[3], "wb"))
  local seconds = tonumber(args[4])
  deadline = seconds % 1 > 0 and seconds or math.huge
  started = now()
end

function response(status, headers, body)
  elapsed = now() - started
  if status < 200 or status > 299 then
    refused = refused + 1
  elseif seen[body] then
    counts[seen[body]] = counts[seen[body]] + 1
  else
    table.insert(counts, 1)
    seen[body] = #counts
    answers:write(#body, "\n", body)
    answers:flush()
  end
  if elapsed >= deadline then
    stop_early()
  end
end

-- After a stall wrk adds made-up samples, all above the mean, and they would raise its percentiles.
-- So the median is found by its rank among the requests that were really made.
local function median(latency, requests)
  local below = 0
  for index = 1, #latency do
    local value, count = latency(index)
    below = below + count
    if 2 * below >= requests then
      return value
    end
  end
  return 0
end

function done(summary, latency)
  local thread, errors = threads[1], summary.errors
  print(string.format(
    '{"seconds": %f, "median": %d, "non_2xx": %d, "socket_errors": %d, "counts": [%s]}',
    thread:get("elapsed"), median(latency, summary.requests), thread:get("refused"),
    errors.connect + errors.read + errors.write + errors.timeout,
    table.concat(thread:get("counts"), ",")
  ))
end
