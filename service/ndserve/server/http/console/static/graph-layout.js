// Places a network's nodes in rows, from its inputs down to its outputs.

export const NODE = { width: 232, height: 52 };
const ROW_GAP = 22;
const COLUMN_GAP = 14;
const LANE_WIDTH = 6;

/**
 * `nodes` have a name and the names of their inputs, which come before them. Returns the size of
 * the whole, each node's top left corner, and the edges as SVG path data.
 *
 * A value that skips rows passes each in a narrow lane, which all its readers share. So no edge
 * runs under a node, and dense skip connections stay cheap.
 */
export function layOut(nodes) {
  const { rows, slots } = slotsInRows(nodes);
  rows.forEach(arrange);
  const all = rows.flat();
  const left = all.reduce((least, slot) => Math.min(least, slot.x - slot.width / 2), Infinity);
  const right = all.reduce((most, slot) => Math.max(most, slot.x + slot.width / 2), -Infinity);
  all.forEach((slot) => (slot.x -= left));
  return {
    width: right - left,
    height: top(rows.length) - ROW_GAP,
    corners: slots.map((slot) => ({ x: slot.x - NODE.width / 2, y: top(slot.row) })),
    edges: all.flatMap(edgesInto),
  };
}

function slotsInRows(nodes) {
  const depths = rowNumbers(nodes);
  const rows = [];
  // For each value, its node's slot and then its lanes, a row apart.
  const trails = new Map();
  function add(row, width, parents) {
    const slot = { row, width, parents, readers: 0, x: 0 };
    parents.forEach((parent) => parent.readers++);
    (rows[row] ??= []).push(slot);
    return slot;
  }
  function slotIn(row, name) {
    const trail = trails.get(name);
    while (trail.at(-1).row < row)
      trail.push(add(trail.at(-1).row + 1, LANE_WIDTH, [trail.at(-1)]));
    return trail[row - trail[0].row];
  }
  const slots = nodes.map(({ name, inputs }) => {
    const row = depths.get(name);
    const slot = add(
      row,
      NODE.width,
      inputs.map((input) => slotIn(row - 1, input)),
    );
    trails.set(name, [slot]);
    return slot;
  });
  return { rows, slots };
}

function rowNumbers(nodes) {
  const depths = new Map();
  for (const { name, inputs } of nodes) {
    depths.set(name, Math.max(-1, ...inputs.map((input) => depths.get(input))) + 1);
  }
  return depths;
}

/** Each slot wants to be under its parents. Those that would overlap move as one block. */
function arrange(row) {
  const blocks = [];
  for (const slot of row.toSorted((a, b) => wanted(a) - wanted(b))) {
    let block = packed([slot]);
    while (blocks.length && blocks.at(-1).right + COLUMN_GAP > block.left) {
      block = packed([...blocks.pop().slots, ...block.slots]);
    }
    blocks.push(block);
  }
}

/** A merge goes back under the fork that it closes, or a deep network would drift sideways. */
function wanted({ parents }) {
  return parents.length > 1 ? mean(parents.map(forkAbove)) : (parents[0]?.x ?? 0);
}

function forkAbove(slot) {
  let above = slot;
  while (above.parents.length && (above.readers < 2 || above.width === LANE_WIDTH))
    [above] = above.parents;
  return above.x;
}

/** Side by side, as near as can be to where they want to be. Lanes yield to nodes. */
function packed(slots) {
  let width = -COLUMN_GAP;
  const offsets = slots.map((slot) => (width += COLUMN_GAP + slot.width) - slot.width / 2);
  const pulls = slots.map((slot, index) => ({ slot, left: wanted(slot) - offsets[index] }));
  const ofNodes = pulls.filter(({ slot }) => slot.width !== LANE_WIDTH);
  const left = mean((ofNodes.length ? ofNodes : pulls).map((pull) => pull.left));
  slots.forEach((slot, index) => (slot.x = left + offsets[index]));
  return { slots, left, right: left + width };
}

function edgesInto(slot) {
  const [start, end] = [top(slot.row) - ROW_GAP, top(slot.row)];
  const middle = (start + end) / 2;
  const onward = slot.width === LANE_WIDTH ? `v${NODE.height}` : "";
  return slot.parents.map(
    ({ x }) => `M${x} ${start}C${x} ${middle} ${slot.x} ${middle} ${slot.x} ${end}${onward}`,
  );
}

function top(row) {
  return row * (NODE.height + ROW_GAP);
}

function mean(numbers) {
  return numbers.length ? numbers.reduce((a, b) => a + b) / numbers.length : 0;
}
