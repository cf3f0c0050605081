/** Reads one attempt's log, through its index if it has one. */
import { indexesInto, indexesOf } from '../layouts/attempts.js';
import { NOTICE } from '../layouts/file-names.js';
import { measure } from '../layouts/measure.js';
import { openTaskFile } from '../layouts/task-files.js';
import type { File } from '../linux/file.js';
import type { Range } from '../model/file.js';
import type { Measurement, TaskFile } from '../model/task.js';
import { nameOf } from '../policy/limits.js';
import { divideLog } from '../policy/slices.js';
import { printable } from '../text/printable.js';
import type { Match } from './survey.js';

const CHUNK_BYTES = 65_536;

export class NoSuchLog extends Error {}

/** An open log, and the part of it that is the attempt's. The caller closes it. */
export interface OpenLog extends Range {
  file: File;
  close(): void;
}

/** Bytes of the log, or so many that a trim has removed. */
export type Piece = Buffer | number;

export function logNames(match: Match): string[] {
  return [...new Set(readable(measure(match.task.places)).map(nameOf))].sort();
}

/** The one to show when none is named. */
export function usualLog(names: string[]): string | undefined {
  return names.includes('stdout') ? 'stdout' : (names.find((name) => name !== NOTICE) ?? names[0]);
}

export function openLog({ task, place }: Match, name: string): OpenLog {
  const measured = measure(task.places);
  const named = readable(measured).filter((file) => nameOf(file) === name || printable(nameOf(file)) === name);
  const indexes = usableIndexes(measured);
  const index = indexes.find((one) => one.place.name === place.name && one.slices.has(name));
  const log = named.find((file) => file.place.name === (index?.home ?? place.name));
  const file = log && openTaskFile(log);
  if (!file) {
    const names = [...new Set(readable(measured).map(nameOf))].sort().slice(0, 20);
    throw new NoSuchLog(
      `${place.name} has no log called ${name}${names.length > 0 ? `; it has ${names.join(', ')}` : ''}`,
    );
  }
  const close = (): void => file.close();
  try {
    const share =
      index &&
      divideLog(name, file.stat.lengthBytes, indexesInto(log.place, indexes)).find((one) => one.index === index);
    return { file, start: share?.start ?? 0, end: share?.end ?? file.stat.lengthBytes, close };
  } catch (error) {
    close();
    throw error;
  }
}

export function* piecesOf(file: File, range: Range): Generator<Piece> {
  let offset = range.start;
  for (const data of file.dataIn(range)) {
    if (data.start > offset) {
      yield data.start - offset;
    }
    for (offset = data.start; offset < data.end; offset = Math.min(offset + CHUNK_BYTES, data.end)) {
      yield file.read({ start: offset, end: Math.min(offset + CHUNK_BYTES, data.end) });
    }
  }
  if (offset < range.end) {
    yield range.end - offset;
  }
}

/** Where the last so many lines start. It does not look back past a hole. */
export function startOfLastLines(log: OpenLog, lines: number): number {
  const data = [...log.file.dataIn(log)].at(-1);
  if (!data || lines === 0) {
    return log.end;
  }
  let left = lines;
  for (let end = data.end - 1; end > data.start; end -= CHUNK_BYTES) {
    const start = Math.max(data.start, end - CHUNK_BYTES);
    const bytes = log.file.read({ start, end });
    for (let at = bytes.lastIndexOf(0x0a); at >= 0; at = bytes.subarray(0, at).lastIndexOf(0x0a)) {
      if (--left === 0) {
        return start + at + 1;
      }
    }
  }
  return data.start;
}

function readable({ files }: Measurement): TaskFile[] {
  return files.filter(({ role }) => role === 'log' || role === 'notice');
}

/** With a nonsensical index the file is shown whole, which is more use than an error. */
function usableIndexes(measured: Measurement): ReturnType<typeof indexesOf> {
  try {
    return indexesOf(measured);
  } catch {
    return [];
  }
}
