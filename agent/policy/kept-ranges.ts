import type { Content, Range } from '../model/file.js';

export interface Retain {
  retainHead: number;
  retainSize: number;
}

/** What stays of one attempt's bytes: the head, the marker, the tail. */
export interface Kept {
  head: Range;
  marker: string;
  tail: Range;
}

export const MAX_MARKER_BYTES = 48;
/** How far a cut moves to land between two lines. */
export const LINE_SEARCH_BYTES = 1024;
const HOLE_SEARCH_BYTES = 8192;
const NEWLINE = 0x0a;
const MARKER = /(?<=^|\n)\[tasklogs: (\d{1,16}) bytes removed\]\n/g;

export function markerFor(removedBytes: number): string {
  return `[tasklogs: ${removedBytes} bytes removed]\n`;
}

/** What to keep of `slice`, or undefined if it should stay as it is. Truncating and trimming both ask here. */
export function keptRanges(content: Content, slice: Range, { retainHead, retainSize }: Retain): Kept | undefined {
  if (retainSize === Infinity || slice.end === slice.start) {
    return undefined;
  }
  const earlier = earlierCut(content, slice, retainHead);
  const bodyStart = earlier?.end ?? Math.min(slice.start + retainHead, slice.end);
  const end = slice.end - bodyStart > retainSize ? endOfData(content, slice, bodyStart) : slice.end;
  // A hole where the tail would begin is what a trim left: it is not worth keeping.
  const window = { start: Math.max(end - retainSize, bodyStart), end };
  const [firstData] = content.dataIn(window);
  const tailStart = firstData?.start ?? window.start;
  if (tailStart === bodyStart) {
    return end === slice.end ? undefined : { head: { start: slice.start, end }, marker: '', tail: { start: end, end } };
  }

  const head = { start: slice.start, end: earlier?.start ?? headEnd(content, { start: slice.start, end: bodyStart }) };
  const tail = { start: snapForward(content, { start: tailStart, end }), end };
  const dropped = { start: earlier?.end ?? head.end, end: tail.start };
  const removedBytes = (earlier?.removedBytes ?? 0) + bytesBehind(content, dropped) + slice.end - end;
  const endsLine = head.end === head.start || content.read({ start: head.end - 1, end: head.end })[0] === NEWLINE;
  return { head, marker: `${endsLine ? '' : '\n'}${markerFor(removedBytes)}`, tail };
}

/** How many of the task's bytes a range stands for. Near its start there may be the marker that a trim's hole became. */
function bytesBehind(content: Content, range: Range): number {
  const start = content.read({ start: range.start, end: Math.min(range.end, range.start + HOLE_SEARCH_BYTES) });
  const markers = [...start.toString('latin1').matchAll(MARKER)];
  return markers.reduce((sum, [marker, bytes]) => sum + Number(bytes) - marker.length, range.end - range.start);
}

/** The marker that an earlier cut left where the head ends. Without this, each pass would cut the marker off again. */
function earlierCut(
  content: Content,
  slice: Range,
  retainHead: number,
): (Range & { removedBytes: number }) | undefined {
  const latest = slice.start + retainHead + Math.sign(retainHead);
  const start = Math.min(Math.max(slice.start, latest - LINE_SEARCH_BYTES - 8), slice.end);
  const text = content.read({ start, end: Math.min(latest + MAX_MARKER_BYTES, slice.end) }).toString('latin1');
  const match = [...text.matchAll(MARKER)].findLast(({ index }) => start + index <= latest);
  if (!match) {
    return undefined;
  }
  return { start: start + match.index, end: start + match.index + match[0].length, removedBytes: Number(match[1]) };
}

function endOfData(content: Content, slice: Range, from: number): number {
  let end = from;
  for (const data of content.dataIn({ start: from, end: slice.end })) {
    end = data.end;
  }
  return end;
}

function headEnd(content: Content, head: Range): number {
  const [data] = content.dataIn(head);
  if (data?.start !== head.start) {
    return head.start;
  }
  const start = Math.max(head.start, data.end - LINE_SEARCH_BYTES);
  const bytes = content.read({ start, end: data.end + 1 });
  const newline = bytes.subarray(0, data.end - start).lastIndexOf(NEWLINE);
  if (newline >= 0) {
    return start + newline + 1;
  }
  let length = data.end - start;
  for (let step = 0; step < 3 && length > 0 && isContinuation(bytes[length]); step++) {
    length--;
  }
  return start + length;
}

function snapForward(content: Content, tail: Range): number {
  // From the byte before: the tail may start a line already. Never up to the last byte: that would keep nothing.
  const bytes = content.read({ start: tail.start - 1, end: Math.min(tail.start + LINE_SEARCH_BYTES, tail.end) });
  const newline = bytes.indexOf(NEWLINE);
  if (newline >= 0 && tail.start + newline < tail.end) {
    return tail.start + newline;
  }
  let skipped = 0;
  while (skipped < 3 && isContinuation(bytes[skipped + 1])) {
    skipped++;
  }
  return tail.start + skipped;
}

function isContinuation(byte: number | undefined): boolean {
  return byte !== undefined && (byte & 0xc0) === 0x80;
}
