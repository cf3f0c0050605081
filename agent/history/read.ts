/** Reads the archive without its lock, from the best record that there is: day index, index, spare, or the files. */
import type { Dir } from '../linux/dir.js';
import { holding } from '../linux/file.js';
import type { Pace } from '../linux/pace.js';
import { describeJob } from './describe.js';
import { isHistory, keyOf, parseFileName } from './file-names.js';
import { scanIndex } from './index-file.js';
import type { Entry } from './job.js';
import type { Day } from './layout.js';

export const INDEX = 'index';
/** A second copy, written before names are shortened. With no `index` beside it, a file may have either name. */
export const SPARE_INDEX = 'spare-index';

export interface Collector {
  push(entry: Entry): unknown;
}

/**
 * Collects a day's entries, with paths from `done`. `needle` may leave out those whose lines lack it.
 * `start` is called afresh if the day's index proves damaged or has just been removed.
 */
export async function readDay<Found extends Collector>(
  done: Dir,
  day: Day,
  pace: Pace,
  start: () => Found,
  needle?: Buffer,
): Promise<Found> {
  if (day.index) {
    const found = start();
    const present = new Set(day.subdirectories);
    const visit = (entry: Entry): unknown => present.has(subdirectoryOf(entry)) && found.push(entry);
    if (await scanIndex(done, day.index.name, pace, visit, needle)) {
      return found;
    }
  }
  const found = start();
  for (const name of day.subdirectories) {
    for (const entry of await readSubdirectory(done, name, pace, needle)) {
      found.push(within(name, entry));
    }
  }
  return found;
}

export async function readSubdirectory(done: Dir, name: string, pace: Pace, needle?: Buffer): Promise<Entry[]> {
  const entries = await holding(done.enter(name), async (dir) => {
    const indexed = await readIndexes(dir, pace, needle);
    if (indexed) {
      return indexed;
    }
    // A listing can miss a file added meanwhile. Histories come last, so the second has all that the first's need.
    const keys = new Set((await listFiles(dir, pace)).filter(isHistory).map(keyOf));
    const names = (await listFiles(dir, pace)).filter((file) => keys.has(keyOf(file)));
    const listed = await describeFiles(dir, names.map(unrenamed), pace);
    // Renaming starts only once there is a spare index. If there still is none, nothing moved under the listing.
    return (await readIndexes(dir, pace, needle)) ?? listed;
  });
  return entries ?? [];
}

/** Undefined if it is missing or damaged. */
export async function readIndex(dir: Dir, name: string, pace: Pace, needle?: Buffer): Promise<Entry[] | undefined> {
  const entries: Entry[] = [];
  return (await scanIndex(dir, name, pace, (entry) => entries.push(entry), needle)) ? entries : undefined;
}

async function readIndexes(dir: Dir, pace: Pace, needle?: Buffer): Promise<Entry[] | undefined> {
  const index = await readIndex(dir, INDEX, pace, needle);
  if (index) {
    return index;
  }
  const spare = await readIndex(dir, SPARE_INDEX, pace);
  const originals = new Map(spare?.map(({ stored, original }) => [stored, original]));
  const nameNow = (stored: string): string => {
    const original = originals.get(stored) ?? stored;
    return dir.stat(original) ? original : stored;
  };
  return spare?.map((entry) => ({ ...entry, stored: nameNow(entry.stored), conf: entry.conf && nameNow(entry.conf) }));
}

/** The regular files that are named like a job's. */
export async function listFiles(dir: Dir, pace: Pace): Promise<string[]> {
  const names: string[] = [];
  for (const batch of dir.batches()) {
    for (const { name, type } of batch) {
      if (parseFileName(name) && (type === 'unknown' ? dir.stat(name)?.type : type) === 'file') {
        names.push(name);
      }
    }
    await pace.step();
  }
  return names;
}

export async function describeFiles(dir: Dir, files: Entry[], pace: Pace): Promise<Entry[]> {
  const entries: Entry[] = [];
  for (const group of byJob(files).values()) {
    entries.push(...describeJob(dir, group));
    await pace.step();
  }
  return entries;
}

export function byJob(entries: Entry[]): Map<string, Entry[]> {
  const jobs = new Map<string, Entry[]>();
  for (const entry of entries) {
    const key = keyOf(entry.original);
    jobs.set(key, [...(jobs.get(key) ?? []), entry]);
  }
  return jobs;
}

export function unrenamed(name: string): Entry {
  return { original: name, stored: name };
}

/** The entry as a day index has it. */
export function within(subdirectory: string, entry: Entry): Entry {
  return { ...entry, stored: `${subdirectory}/${entry.stored}` };
}

export function subdirectoryOf({ stored }: Entry): string {
  return stored.slice(0, stored.indexOf('/'));
}
