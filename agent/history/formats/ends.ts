/** A job's own records come first and last. Between them are its tasks', which can run to gigabytes. */
import type { Range } from '../../model/file.js';
import type { StoredFile } from '../storage/folder.js';

const HEAD_BYTES = 256 * 1024;
export const TAIL_BYTES = 1024 * 1024;
/** Where the end can only be reached through the middle. */
const MAX_DECODED_BYTES = 256 * 2 ** 20;
const MAX_DECODE_MS = 20_000;
export const TOO_LONG = 'its end takes more than 256 MiB or 20 s to reach';

/** Keeps one history from holding up the rest. */
export class DecodeBudget {
  private bytes = 0;
  private readonly deadlineMs = performance.now() + MAX_DECODE_MS;

  /** False once it is used up. */
  spend(bytes: number): boolean {
    this.bytes += bytes;
    return this.bytes <= MAX_DECODED_BYTES && performance.now() <= this.deadlineMs;
  }
}

/** The whole text if it is short, and otherwise its two ends. */
export async function readEnds(file: StoredFile, headBytes = HEAD_BYTES): Promise<string[]> {
  const pieces: string[] = [];
  for (const range of rangesOfEnds(file.status.lengthBytes, headBytes)) {
    pieces.push((await file.read(range)).toString());
  }
  return pieces;
}

export function endsOfBytes(bytes: Buffer): string[] {
  return rangesOfEnds(bytes.length, HEAD_BYTES).map(({ start, end }) => bytes.toString('utf8', start, end));
}

function rangesOfEnds(lengthBytes: number, headBytes: number): Range[] {
  if (lengthBytes <= headBytes + TAIL_BYTES) {
    return [{ start: 0, end: lengthBytes }];
  }
  return [
    { start: 0, end: headBytes },
    { start: lengthBytes - TAIL_BYTES, end: lengthBytes },
  ];
}
