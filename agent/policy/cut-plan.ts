import type { Content, Range } from '../model/file.js';
import type { LogIndex } from '../model/layout.js';
import { keptRanges, type Retain } from './kept-ranges.js';
import { divideLog } from './slices.js';

/** A log as it is to be after truncation. */
export interface CutPlan {
  /** False if the log stays as it is, though its indexes may not. */
  shortens: boolean;
  lengthBytes: number;
  /** Each is a range of the old log, or a marker. */
  pieces: { position: number; from: Range | string }[];
  /** Only those that change. */
  indexes: { index: LogIndex; bytes: Buffer }[];
}

export function planCut(
  content: Content,
  log: string,
  lengthBytes: number,
  indexes: LogIndex[],
  retain: Retain,
): CutPlan {
  const plan: CutPlan = { shortens: false, lengthBytes: 0, pieces: [], indexes: [] };
  const shares = divideLog(log, lengthBytes, indexes);
  for (const share of shares) {
    const start = plan.lengthBytes;
    const kept = keptRanges(content, share, retain);
    for (const from of kept ? [kept.head, kept.marker, kept.tail] : [share]) {
      plan.pieces.push({ position: plan.lengthBytes, from });
      plan.lengthBytes += typeof from === 'string' ? from.length : from.end - from.start;
    }
    plan.shortens ||= kept !== undefined;

    const before = share.index?.slices.get(log);
    // -1 means "to the end of the file", which stays true of the last slice.
    const length = before?.length === -1 && share === shares.at(-1) ? -1 : plan.lengthBytes - start;
    if (share.index && (before?.start !== start || before.length !== length)) {
      plan.indexes.push({ index: share.index, bytes: share.index.withSlice(log, { start, length }) });
    }
  }
  return plan;
}
