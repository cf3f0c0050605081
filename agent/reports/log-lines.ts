/** Goes through a log in whole lines, forward or backward, a bounded stretch at a time. */
import type { Content, Range } from '../model/file.js';

const STRETCH_BYTES = 65_536;
/** A longer line is read as several. */
export const MAX_LINE_BYTES = 4 * 2 ** 20;
const MAX_COUNTED_HOLES = 1000;
export const NEWLINE = 0x0a;

/** A file, and the part of it that is the log. */
export interface Log extends Range {
  readonly file: Content;
}

/** Lines, or a hole, which has no bytes and is always given whole. */
export interface Stretch extends Range {
  readonly bytes?: Buffer;
}

export function* stretchesAfter(log: Log, from: number): Generator<Stretch> {
  let offset = from;
  for (const data of log.file.dataIn({ start: from, end: log.end })) {
    if (data.start > offset) {
      yield { start: endOfData(log, offset), end: data.start };
    }
    for (offset = data.start; offset < data.end; ) {
      const bytes = firstLinesOf(log.file, { start: offset, end: data.end });
      if (bytes.length === 0) {
        return;
      }
      yield { start: offset, end: offset + bytes.length, bytes };
      offset += bytes.length;
    }
  }
}

/** The last first. */
export function* stretchesBefore(log: Log, to: number): Generator<Stretch> {
  for (let offset = to; offset > log.start; ) {
    const near = { start: Math.max(log.start, offset - MAX_LINE_BYTES), end: offset };
    const data = [...log.file.dataIn(near)].at(-1);
    if (data?.end === offset) {
      const bytes = lastLinesOf(log.file, data);
      if (bytes.length === 0) {
        return;
      }
      yield { start: offset - bytes.length, end: offset, bytes };
      offset -= bytes.length;
    } else {
      const [next] = log.file.dataIn({ start: offset, end: log.end });
      const hole = { start: endOfData(log, offset), end: next?.start ?? offset };
      yield hole;
      offset = hole.start;
    }
  }
}

/** Each line of a stretch, with its newline. A hole is itself. */
export function* linesOf(stretch: Stretch): Generator<Stretch> {
  const { start, bytes } = stretch;
  if (!bytes) {
    yield stretch;
    return;
  }
  for (let at = 0; at < bytes.length; ) {
    const end = bytes.indexOf(NEWLINE, at) + 1 || bytes.length;
    yield { start: start + at, end: start + end, bytes: bytes.subarray(at, end) };
    at = end;
  }
}

/** Where the last data before `offset` ends. The kernel only seeks forward, so this bisects. */
export function endOfData({ file, start }: Log, offset: number): number {
  const hasDataFrom = (at: number): boolean => {
    const [data] = file.dataIn({ start: at, end: offset });
    return data !== undefined;
  };
  if (offset <= start || hasDataFrom(offset - 1)) {
    return offset;
  }
  let low = start;
  let high = offset;
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (hasDataFrom(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

export function holeBytesOf(log: Log): number {
  let bytes = 0;
  let holes = 0;
  let offset = log.start;
  for (const data of log.file.dataIn(log)) {
    bytes += data.start - offset;
    offset = data.end;
    if (++holes > MAX_COUNTED_HOLES) {
      break;
    }
  }
  return bytes;
}

/** The nearest start of a character at or after `at`. */
export function startOfCharacter(bytes: Buffer, at: number): number {
  let start = at;
  while (start < at + 3 && ((bytes[start] ?? 0) & 0xc0) === 0x80) {
    start++;
  }
  return start;
}

function firstLinesOf(file: Content, { start, end }: Range): Buffer {
  const some = file.read({ start, end: Math.min(end, start + STRETCH_BYTES) });
  const whole = some.lastIndexOf(NEWLINE) + 1;
  if (whole > 0) {
    return some.subarray(0, whole);
  }
  let long = some;
  for (let size = 4 * STRETCH_BYTES; size <= MAX_LINE_BYTES && !long.includes(NEWLINE); size *= 4) {
    long = file.read({ start, end: Math.min(end, start + size + 3) });
  }
  return long.subarray(0, long.indexOf(NEWLINE) + 1 || startOfCharacter(long, MAX_LINE_BYTES));
}

function lastLinesOf(file: Content, { start, end }: Range): Buffer {
  const some = file.read({ start: Math.max(start, end - STRETCH_BYTES), end });
  const first = some.subarray(0, -1).indexOf(NEWLINE) + 1;
  if (first > 0) {
    return some.subarray(first);
  }
  const long = file.read({ start, end });
  const lineStart = long.subarray(0, -1).lastIndexOf(NEWLINE) + 1;
  return long.subarray(lineStart || (long.length === MAX_LINE_BYTES ? startOfCharacter(long, 0) : 0));
}
