/** A list that gives its items back in order. It holds them compressed, so that a million take tens of megabytes. */
import { deflateRawSync, inflateRawSync } from 'node:zlib';
import { joinFields, splitFields } from './fields.js';

const RUN_ITEMS = 4096;
const BLOCK_ITEMS = 256;
const PACKING = { level: 1 };

/** Items are ordered by their first field, then their second, and so on. */
export class SortedList<Item extends string[]> {
  length = 0;
  private lines: string[] = [];
  /** Each run is sorted, and packed in blocks that can be unpacked one at a time. */
  private runs: Buffer[][] = [];
  private lastPackedLine = '';

  add(item: Item): void {
    this.lines.push(joinFields(item));
    this.length++;
    if (this.lines.length === RUN_ITEMS) {
      this.packLines();
    }
  }

  /** Empties the list, and frees its memory as it goes. */
  *drain(): Generator<Item> {
    const sources = [this.lines.sort().values(), ...this.runs.map(unpack)];
    this.lines = [];
    this.runs = [];
    this.length = 0;
    for (const line of mergeAll(sources)) {
      yield splitFields(line) as Item;
    }
  }

  /** Lines that follow on from the last run join it, so that items which come in order need no merging. */
  private packLines(): void {
    const lines = this.lines.sort();
    const [first = ''] = lines;
    const lastRun = this.runs.at(-1);
    if (lastRun && first >= this.lastPackedLine) {
      lastRun.push(...pack(lines));
    } else {
      this.runs.push(pack(lines));
    }
    this.lastPackedLine = lines.at(-1) ?? '';
    this.lines = [];
  }
}

/** Gathers neighbours that belong together. */
export function* runsOf<Item>(
  items: Iterable<Item>,
  isSameRun: (a: Item, b: Item) => boolean,
): Generator<[Item, ...Item[]]> {
  let run: [Item, ...Item[]] | undefined;
  for (const item of items) {
    if (run && isSameRun(run[0], item)) {
      run.push(item);
      continue;
    }
    if (run) {
      yield run;
    }
    run = [item];
  }
  if (run) {
    yield run;
  }
}

function pack(lines: string[]): Buffer[] {
  const blocks: Buffer[] = [];
  for (let start = 0; start < lines.length; start += BLOCK_ITEMS) {
    const packed = deflateRawSync(lines.slice(start, start + BLOCK_ITEMS).join('\n'), PACKING);
    // A copy, because zlib's result is a slice of a much larger buffer.
    blocks.push(Buffer.from(packed));
  }
  return blocks;
}

function* unpack(blocks: Buffer[]): Generator<string> {
  for (let block = blocks.shift(); block; block = blocks.shift()) {
    yield* inflateRawSync(block).toString().split('\n');
  }
}

function mergeAll(sources: IterableIterator<string>[]): IterableIterator<string> {
  if (sources.length <= 1) {
    return sources[0] ?? [].values();
  }
  const middle = Math.ceil(sources.length / 2);
  return merge(mergeAll(sources.slice(0, middle)), mergeAll(sources.slice(middle)));
}

function* merge(left: Iterable<string>, right: IterableIterator<string>): Generator<string> {
  let next = right.next();
  for (const line of left) {
    for (; !next.done && next.value < line; next = right.next()) {
      yield next.value;
    }
    yield line;
  }
  if (!next.done) {
    yield next.value;
    yield* right;
  }
}
