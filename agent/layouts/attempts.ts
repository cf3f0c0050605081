/** The attempts that share one reused JVM's logs, found through their indexes. */
import { using } from '../linux/file.js';
import type { LogIndex } from '../model/layout.js';
import type { Measurement, Place } from '../model/task.js';
import { messageOf } from '../text/errors.js';
import { enterTask } from './places.js';

export const INDEX_NAMES = ['log.index', 'log.index.cleanup'];
const MAX_INDEX_BYTES = 8192;
export const MAX_ATTEMPTS = 4096;

/** Every index in a task's directories. Throws if one is unreadable or makes no sense. */
export function indexesOf(measured: Measurement): LogIndex[] {
  return measured.files.flatMap((file) =>
    !file.folder && file.place.layout.parseIndex && INDEX_NAMES.includes(file.name)
      ? readIndex(file.place, file.name)
      : [],
  );
}

function readIndex(place: Place, name: string): LogIndex[] {
  try {
    const file = using(enterTask(place), (dir) => dir.readFile(name, MAX_INDEX_BYTES));
    const parsed = file && place.layout.parseIndex?.(place, file.bytes);
    return file && parsed ? [{ ...parsed, place, name, stat: file.stat }] : [];
  } catch (error) {
    throw new Error(`${name} of ${place.name} cannot be used: ${messageOf(error)}`, { cause: error });
  }
}

/** The indexes that describe the logs in `place`. */
export function indexesInto(place: Place, indexes: LogIndex[]): LogIndex[] {
  return indexes.filter((index) => index.home === place.name);
}

export function ownerOf(place: Place): number | undefined {
  return using(enterTask(place), (dir) => dir.self().uid);
}

/** The names of the directories that an attempt's indexes point at. Undefined while it has no usable index. */
export function homesOf(place: Place): string[] | undefined {
  try {
    const homes = INDEX_NAMES.flatMap((name) => readIndex(place, name)).map((index) => index.home);
    return homes.length > 0 ? homes : undefined;
  } catch {
    return undefined;
  }
}
