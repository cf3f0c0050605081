/** Finds the lines that hold a text. It is never a regular expression, so the time depends only on the log's size. */
import { UsageError } from '../config/usage-error.js';
import { printableText } from '../text/printable.js';
import { type Log, linesOf, MAX_LINE_BYTES, NEWLINE, type Stretch, stretchesAfter } from './log-lines.js';
import { withoutCodes } from './log-text.js';

const MAX_TEXT_LENGTH = 256;
/** A line that is read as several is searched with this overlap, which holds the longest text. */
export const OVERLAP_BYTES = 4 * MAX_TEXT_LENGTH;
const STEP_MS = 15;
const BEFORE_MATCH = 60;
const AFTER_MATCH = 200;

export interface Needle {
  readonly text: string;
  readonly ignoreCase: boolean;
}

/** A line's offset, and its text around the first match. */
export interface Hit {
  at: number;
  before: string;
  match: string;
  after: string;
}

export interface SearchStep {
  hits: Hit[];
  /** Where the next step starts. */
  end: number;
  length: number;
}

export function needleOf(text: string, ignoreCase: boolean): Needle {
  if (text === '' || text.length > MAX_TEXT_LENGTH || text.includes('\n')) {
    throw new UsageError(`the text to search for must be one line of 1 to ${MAX_TEXT_LENGTH} characters`);
  }
  return { text: ignoreCase ? lowerCase(text) : text, ignoreCase };
}

/** Colour codes are no part of a line's text. */
export function* matchingLines(stretch: Stretch, needle: Needle): Generator<Stretch & { bytes: Buffer }> {
  const holdsIt = (bytes: Buffer): boolean => indexIn(withoutCodes(bytes.toString()), needle) >= 0;
  if (!stretch.bytes || !holdsIt(stretch.bytes)) {
    return;
  }
  for (const { start, end, bytes } of linesOf(stretch)) {
    if (bytes && holdsIt(bytes)) {
      yield { start, end, bytes };
    }
  }
}

/** Goes on from `from` for a few milliseconds, or until it has `most` hits. */
export function searchStep(log: Log, needle: Needle, { from, most }: { from: number; most: number }): SearchStep {
  const deadlineMs = performance.now() + STEP_MS;
  const hits: Hit[] = [];
  const stopAt = (end: number): SearchStep => ({ hits, end, length: log.end });
  for (const stretch of stretchesAfter(log, from)) {
    for (const line of matchingLines(stretch, needle)) {
      hits.push(hitOf(line.bytes, line.start, needle));
      if (hits.length >= most) {
        return stopAt(line.end);
      }
    }
    const isBroken = stretch.bytes && stretch.bytes.length >= MAX_LINE_BYTES && stretch.bytes.at(-1) !== NEWLINE;
    if (isBroken && hits.at(-1)?.at !== stretch.start) {
      return stopAt(stretch.end - OVERLAP_BYTES);
    }
    if (performance.now() > deadlineMs) {
      return stopAt(stretch.end);
    }
  }
  return stopAt(log.end);
}

function indexIn(text: string, needle: Needle): number {
  return (needle.ignoreCase ? lowerCase(text) : text).indexOf(needle.text);
}

/** Letter by letter, keeping each one's place: `İ` would become two, and `Σ` depends on its neighbours. */
function lowerCase(text: string): string {
  return text.replaceAll('İ', 'i').toLowerCase().replaceAll('ς', 'σ');
}

function hitOf(line: Buffer, at: number, needle: Needle): Hit {
  const text = withoutCodes(line.toString());
  const start = indexIn(text, needle);
  const end = start + needle.text.length;
  const before = text.slice(Math.max(0, start - BEFORE_MATCH), start);
  const after = text.slice(end, end + AFTER_MATCH);
  // Neither end may be half of a character, or another state of a progress bar.
  return {
    at,
    before: (start > BEFORE_MATCH ? '…' : '') + printableText(before.replace(/^\p{Cs}|^.*\r/su, '')),
    match: printableText(text.slice(start, end)),
    after: printableText(after.replace(/\p{Cs}$|[\r\n].*/su, '')),
  };
}
