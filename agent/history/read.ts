/** Reads the archive without its lock, from the best record that there is: day index, index, spare, or the files. */
import type { Pace } from '../linux/pace.js';
import { isHistory, keyOf, parseFileName, typeFor } from './file-names.js';
import { type Scan, scanIndex } from './index-file.js';
import type { Entry } from './job.js';
import type { Day } from './layout.js';
import { type Folder, type Item, listAll } from './storage/folder.js';
import { batchesOf, together, widthFor } from './together.js';

export const INDEX = 'index';
/** A second copy, written before names are shortened. With no `index` beside it, a file may have either name. */
export const SPARE_INDEX = 'spare-index';
/** What is known of an open subdirectory's jobs. It saves reading them again, but only a listing says which are there. */
export const PARTIAL_INDEX = 'partial-index';

export interface Collector {
  push(entry: Entry): unknown;
}

/** Collects a day's entries, with paths from `done`. `start` is called afresh if the day's index proves damaged or gone. */
export async function readDay<Found extends Collector>(
  done: Folder,
  day: Day,
  scan: Scan,
  start: () => Found,
): Promise<Found> {
  if (day.index) {
    const found = start();
    const present = new Set(day.subdirectories);
    const isSound = await scanIndex(done, day.index.name, scan, (entry) => {
      if (present.has(subdirectoryOf(entry))) {
        found.push(entry);
      }
    });
    if (isSound) {
      return found;
    }
  }
  const found = start();
  for (const names of batchesOf(day.subdirectories, widthFor(done))) {
    await together(names, async (name) => {
      for (const entry of await readSubdirectory(done, name, scan)) {
        found.push(within(name, entry));
      }
    });
  }
  return found;
}

export async function readSubdirectory(done: Folder, name: string, scan: Scan): Promise<Entry[]> {
  using folder = await done.enter(name);
  if (!folder) {
    return [];
  }
  const indexed = await readIndexes(folder, scan);
  if (indexed) {
    return indexed;
  }
  // A listing can miss a file added meanwhile. Histories come last, so the second has all that the first's need.
  const keys = new Set((await listFiles(folder)).filter(isHistory).map(keyOf));
  const names = (await listFiles(folder)).filter((file) => keys.has(keyOf(file)));
  const listed = await describeOpen(folder, names, scan.pace);
  // Renaming starts only once there is a spare index. If there still is none, nothing moved under the listing.
  return (await readIndexes(folder, scan)) ?? listed;
}

/** Undefined if it is missing or damaged. */
export async function readIndex(folder: Folder, name: string, scan: Scan): Promise<Entry[] | undefined> {
  const entries: Entry[] = [];
  const isSound = await scanIndex(folder, name, scan, (entry) => entries.push(entry));
  return isSound ? entries : undefined;
}

async function readIndexes(folder: Folder, scan: Scan): Promise<Entry[] | undefined> {
  const index = await readIndex(folder, INDEX, scan);
  if (index) {
    return index;
  }
  const spare = await readIndex(folder, SPARE_INDEX, { pace: scan.pace });
  if (!spare) {
    return undefined;
  }
  const present = new Set(await listFiles(folder));
  const unshortened = spare.filter(({ original }) => present.has(original));
  const namesNow = new Map(unshortened.map(({ stored, original }) => [stored, original]));
  const nameNow = (stored: string): string => namesNow.get(stored) ?? stored;
  return spare.map((entry) => ({ ...entry, stored: nameNow(entry.stored), conf: entry.conf && nameNow(entry.conf) }));
}

/** The entries that are named like a job's files, and are of the right type. */
export async function listFiles(folder: Folder): Promise<string[]> {
  return jobFilesAmong(await listAll(folder));
}

export function jobFilesAmong(items: Item[]): string[] {
  const isJobFile = ({ name, type }: Item): boolean => {
    const parsed = parseFileName(name);
    return parsed !== undefined && type === typeFor(parsed);
  };
  return items.filter(isJobFile).map(({ name }) => name);
}

/** For a subdirectory with no index. It reads only the jobs whose files are not as the partial index has them. */
export async function describeOpen(folder: Folder, names: string[], pace: Pace): Promise<Entry[]> {
  const known = byJob((await readIndex(folder, PARTIAL_INDEX, { pace })) ?? []);
  const entries: Entry[] = [];
  const unknown: Entry[] = [];
  for (const [key, files] of byJob(names.map(unrenamed))) {
    const recorded = known.get(key) ?? [];
    const isRecorded = (file: Entry): boolean => recorded.some(({ stored }) => stored === file.stored);
    if (recorded.length === files.length && files.every(isRecorded)) {
      entries.push(...recorded);
    } else {
      unknown.push(...files);
    }
  }
  return unknown.length > 0 ? entries.concat(await describeFiles(folder, unknown, pace)) : entries;
}

export async function describeFiles(folder: Folder, files: Entry[], pace: Pace): Promise<Entry[]> {
  // Most searches read only indexes, and need not wait for the formats' readers to load.
  const { describeJob } = await import('./describe.js');
  const entries: Entry[] = [];
  for (const jobs of batchesOf(byJob(files).values(), widthFor(folder))) {
    const described = await together(jobs, (job) => describeJob(folder, job));
    entries.push(...described.flat());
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
