// Places a network's nodes in rows, from its inputs down to its outputs.

const ROW_GAP = 22;
const COLUMN_GAP = 14;
const LANE_WIDTH = 6;

/**
 * @typedef {Pick<Layer, "name" | "inputs">} GraphNode
 * @typedef {{ row: number, x: number, width: number, parents: Slot[], readers: number }} Slot
 * @typedef {{ slots: Slot[], left: number, right: number }} Block
 */

/**
 * A node's inputs come before it in `nodes`, and every node has the given size. Returns the size
 * of the whole, each node's top left corner, and the edges as SVG path data.
 *
 * A value that skips rows passes each in a narrow lane, which all its readers share. So no edge
 * runs under a node, and dense skip connections stay cheap.
 * @param {GraphNode[]} nodes
 * @param {{ width: number, height: number }} size
 */
export function layOut(nodes, { width, height }) {
  const { rows, slots } = slotsInRows(nodes, width);
  rows.forEach(arrange);
  const all = rows.flat();
  const left = all.reduce((least, slot) => Math.min(least, slot.x - slot.width / 2), Infinity);
  const right = all.reduce((most, slot) => Math.max(most, slot.x + slot.width / 2), -Infinity);
  for (const slot of all) slot.x -= left;
  /** @param {number} row */
  const top = (row) => row * (height + ROW_GAP);
  return {
    width: right - left,
    height: top(rows.length) - ROW_GAP,
    corners: slots.map((slot) => ({ left: slot.x - width / 2, top: top(slot.row) })),
    edges: all.flatMap((slot) => edgesInto(slot, top(slot.row), height)),
  };
}

/** @type {(nodes: GraphNode[], nodeWidth: number) => { rows: Slot[][], slots: Slot[] }} */
function slotsInRows(nodes, nodeWidth) {
  /** @type {Slot[][]} */
  const rows = [];
  /** @type {Map<string, Slot[]>} For each value, its node's slot and then its lanes. */
  const trails = new Map();
  /** @type {(row: number, width: number, parents: Slot[]) => Slot} */
  function add(row, width, parents) {
    const slot = { row, width, parents, readers: 0, x: 0 };
    for (const parent of parents) parent.readers++;
    rows[row] ??= [];
    rows[row].push(slot);
    return slot;
  }
  /** @type {(row: number, trail: Slot[]) => Slot} */
  function slotIn(row, trail) {
    const first = trail[0].row;
    while (first + trail.length <= row)
      trail.push(add(first + trail.length, LANE_WIDTH, trail.slice(-1)));
    return trail[row - first];
  }
  const slots = nodes.map(({ name, inputs }) => {
    const sources = inputs.map((input) => trails.get(input)).filter((one) => one !== undefined);
    const row = Math.max(-1, ...sources.map(([source]) => source.row)) + 1;
    const parents = sources.map((trail) => slotIn(row - 1, trail));
    const slot = add(row, nodeWidth, parents);
    trails.set(name, [slot]);
    return slot;
  });
  return { rows, slots };
}

/**
 * Each slot wants to be under its parents. Those that would overlap move as one block.
 * @param {Slot[]} row
 */
function arrange(row) {
  /** @type {Block[]} The rightmost comes first. */
  const blocks = [];
  for (const slot of row.toSorted((a, b) => wanted(a) - wanted(b))) {
    let block = packed([slot]);
    while (blocks.length && blocks[0].right + COLUMN_GAP > block.left) {
      block = packed([...blocks[0].slots, ...block.slots]);
      blocks.shift();
    }
    blocks.unshift(block);
  }
}

/**
 * A merge goes back under the fork that it closes, or a deep network would drift sideways.
 * @param {Slot} slot
 */
function wanted({ parents }) {
  return parents.length > 1 ? mean(parents.map(forkAbove)) : (parents[0]?.x ?? 0);
}

/** @param {Slot} slot */
function forkAbove(slot) {
  let above = slot;
  while (above.parents.length && (above.readers < 2 || above.width === LANE_WIDTH))
    [above] = above.parents;
  return above.x;
}

/**
 * Side by side, as near as can be to where they want to be. Lanes yield to nodes.
 * @type {(slots: Slot[]) => Block}
 */
function packed(slots) {
  let width = -COLUMN_GAP;
  const offsets = slots.map((slot) => {
    width += COLUMN_GAP + slot.width;
    return width - slot.width / 2;
  });
  const pulls = slots.map((slot, index) => ({ slot, left: wanted(slot) - offsets[index] }));
  const ofNodes = pulls.filter(({ slot }) => slot.width !== LANE_WIDTH);
  const left = mean((ofNodes.length ? ofNodes : pulls).map((pull) => pull.left));
  for (const [index, slot] of slots.entries()) slot.x = left + offsets[index];
  return { slots, left, right: left + width };
}

/** @type {(slot: Slot, top: number, height: number) => string[]} */
function edgesInto(slot, top, height) {
  const [start, middle] = [top - ROW_GAP, top - ROW_GAP / 2];
  const onward = slot.width === LANE_WIDTH ? `v${height}` : "";
  return slot.parents.map(
    ({ x }) => `M${x} ${start}C${x} ${middle} ${slot.x} ${middle} ${slot.x} ${top}${onward}`,
  );
}

/** @param {number[]} numbers */
function mean(numbers) {
  return numbers.length ? numbers.reduce((a, b) => a + b) / numbers.length : 0;
}
