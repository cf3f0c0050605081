/** A bounded stretch of a log for the viewer, so that a log of any size opens at once. */

import { formatBytes } from '../text/format.js';
import { printableText } from '../text/printable.js';
import { type OpenLog, piecesOf } from './logs.js';

const WINDOW_BYTES = 65_536;
const MARKER = /^\[tasklogs: (\d{1,16}) bytes removed\]\n/m;

/** Offsets are within the attempt's part of the log. */
export interface LogWindow {
  start: number;
  end: number;
  length: number;
  pieces: ({ text: string } | { removed: string })[];
}

/** The window after `from`, or before `to`, or else the last. A hole in it takes none of its size. */
export function windowOf(log: OpenLog, query: { from?: string; to?: string }): LogWindow {
  const { file } = log;
  const offset = (text: string): number => Math.min(log.end, log.start + Math.max(0, Math.floor(Number(text)) || 0));
  let [start, end] = [offset(query.from ?? ''), query.to === undefined ? log.end : offset(query.to)];
  if (query.from === undefined) {
    const data = [...file.dataIn({ start, end })].at(-1);
    if (data && data.end - data.start >= WINDOW_BYTES) {
      start = data.end - WINDOW_BYTES;
    } else {
      start = Math.max(
        start,
        ([...file.dataIn({ start, end: data?.start ?? start })].at(-1)?.end ?? start) - WINDOW_BYTES / 2,
      );
    }
  } else {
    const [data] = file.dataIn({ start, end });
    end = Math.min(end, (data?.start ?? end) + WINDOW_BYTES);
  }
  // No character is split between two windows.
  const isInside = (at: number): boolean =>
    at > log.start && at < log.end && ((file.read({ start: at, end: at + 1 })[0] ?? 0) & 0xc0) === 0x80;
  for (let step = 0; step < 3 && isInside(start); step++) {
    start++;
  }
  for (let step = 0; step < 3 && isInside(end); step++) {
    end++;
  }

  const pieces: LogWindow['pieces'] = [];
  let bytes: Buffer[] = [];
  const addText = (): void => {
    const parts = Buffer.concat(bytes).toString().split(MARKER);
    pieces.push(
      ...parts.flatMap((part, at): LogWindow['pieces'] =>
        at % 2
          ? [{ removed: formatBytes(Number(part)) }]
          : [part].filter(Boolean).map((text) => ({ text: printableText(text) })),
      ),
    );
    bytes = [];
  };
  for (const piece of piecesOf(file, { start, end })) {
    if (typeof piece !== 'number') {
      bytes.push(piece);
    } else {
      addText();
      pieces.push({ removed: formatBytes(piece) });
    }
  }
  addText();
  return { start: start - log.start, end: end - log.start, length: log.end - log.start, pieces };
}
