import type { Range } from '../model/file.js';
import type { LogIndex } from '../model/layout.js';

export interface Share extends Range {
  /** Undefined for a log that no index mentions. */
  index?: LogIndex;
}

/**
 * Divides all of a log among the attempts that wrote it. Indexes lag behind their writer, so bytes between or after
 * the slices go to the slice before them, and bytes before the first go to the first. Throws if they contradict.
 */
export function divideLog(log: string, lengthBytes: number, indexes: LogIndex[]): Share[] {
  const lengthOrder = (length: number): number => (length === -1 ? Number.MAX_SAFE_INTEGER : length);
  const slices = indexes
    .flatMap((index) => {
      const slice = index.slices.get(log);
      return slice ? [{ ...slice, index }] : [];
    })
    .sort((a, b) => a.start - b.start || lengthOrder(a.length) - lengthOrder(b.length));
  if (slices.length === 0) {
    return [{ start: 0, end: lengthBytes }];
  }

  return slices.map(({ start, length, index }, position) => {
    const next = slices[position + 1];
    const whose = `${index.place.name}/${index.name}`;
    if (start > lengthBytes) {
      throw new Error(`${whose} starts past the end of ${log}`);
    }
    if (next && start + length > next.start) {
      throw new Error(`${whose} overlaps another attempt's part of ${log}`);
    }
    return { start: position === 0 ? 0 : start, end: next?.start ?? lengthBytes, index };
  });
}
