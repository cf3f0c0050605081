import type { Content, Range } from '../model/file.js';
import type { LogIndex } from '../model/layout.js';
import { keptRanges, markerFor, type Retain } from './kept-ranges.js';
import { divideLog } from './slices.js';

/** A log as it is to be after truncation. */
export interface CutPlan {
  /** False if the log stays as it is, though its indexes may not. */
  shortens: boolean;
  /** False if it only has its holes turned into markers. */
  dropsData: boolean;
  lengthBytes: number;
  /** Each is a range of the old log, or a marker. */
  pieces: { position: number; from: Range | string }[];
  /** Only those that change. */
  indexes: { index: LogIndex; bytes: Buffer }[];
}

export interface Log {
  readonly name: string;
  readonly lengthBytes: number;
  readonly content: Content;
}

export function planCut({ name, lengthBytes, content }: Log, indexes: LogIndex[], retain: Retain): CutPlan {
  const plan: CutPlan = { shortens: false, dropsData: false, lengthBytes: 0, pieces: [], indexes: [] };
  const shares = divideLog(name, lengthBytes, indexes);
  for (const share of shares) {
    const start = plan.lengthBytes;
    const kept = keptRanges(content, share, retain);
    const pieces = kept
      ? [...withoutHoles(content, kept.head), kept.marker, ...withoutHoles(content, kept.tail)]
      : withoutHoles(content, share);
    for (const from of pieces) {
      plan.pieces.push({ position: plan.lengthBytes, from });
      plan.lengthBytes += typeof from === 'string' ? from.length : from.end - from.start;
    }
    plan.dropsData ||= kept !== undefined;
    plan.shortens ||= kept !== undefined || plan.lengthBytes - start !== share.end - share.start;

    const before = share.index?.slices.get(name);
    // -1 means "to the end of the file", which stays true of the last slice.
    const length = before?.length === -1 && share === shares.at(-1) ? -1 : plan.lengthBytes - start;
    if (share.index && (before?.start !== start || before.length !== length)) {
      plan.indexes.push({ index: share.index, bytes: share.index.withSlice(name, { start, length }) });
    }
  }
  return plan;
}

/** A program that copies a log turns its holes into NUL bytes, so each becomes a marker. One at the end never held anything. */
function withoutHoles(content: Content, range: Range): (Range | string)[] {
  const pieces: (Range | string)[] = [];
  let offset = range.start;
  for (const data of content.dataIn(range)) {
    const marker = markerFor(data.start - offset);
    if (data.start - offset > marker.length + 1) {
      const endsLine = offset === range.start || content.read({ start: offset - 1, end: offset })[0] === 0x0a;
      pieces.push(endsLine ? marker : `\n${marker}`, data);
    } else {
      pieces.push({ start: offset, end: data.end });
    }
    offset = data.end;
  }
  return pieces;
}
