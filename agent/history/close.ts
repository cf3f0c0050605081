/** Closing a subdirectory, and joining a finished day's indexes. Each can be cut short anywhere and run again. */
import type { Pace } from '../linux/pace.js';
import { codeOf } from '../linux/sys.js';
import { type FileName, parseFileName, shortName } from './file-names.js';
import { formatIndex, publishDraft, TEMP_INDEX, writeDraft, writeIndex, writeWhole } from './index-file.js';
import type { Entry } from './job.js';
import { type Day, dayIndexName, dropDayIndex } from './layout.js';
import { INDEX, listFiles, readSubdirectory, SPARE_INDEX, within } from './read.js';
import type { Folder } from './storage/folder.js';
import { batchesOf, together, widthFor } from './together.js';

export async function closeSubdirectory(
  folder: Folder,
  entries: Entry[],
  shortNames: boolean,
  pace: Pace,
): Promise<void> {
  if (shortNames) {
    const shortened = shorten(entries);
    const text = formatIndex(shortened);
    await writeWhole(folder, SPARE_INDEX, text);
    await shortenOnDisk(folder, shortened, pace);
    await writeWhole(folder, INDEX, text);
  } else {
    await writeIndex(folder, INDEX, entries);
  }
}

/** `index` comes last, so every name in one is on disk, and a spare without one marks the work as unfinished. */
export async function finishShortening(folder: Folder, spare: Entry[], pace: Pace): Promise<void> {
  const present = new Set(await listFiles(folder));
  const remaining = spare.filter(({ original }) => present.has(original));
  await shortenOnDisk(folder, remaining, pace);
  await writeIndex(folder, INDEX, spare);
}

async function shortenOnDisk(folder: Folder, entries: Entry[], pace: Pace): Promise<void> {
  // The record of the long names must be on disk before the first of them goes.
  await folder.sync();
  const long = entries.filter(({ original, stored }) => original !== stored);
  for (const batch of batchesOf(long, widthFor(folder))) {
    await together(batch, ({ original, stored }) => folder.rename(original, stored).catch(ignoreMissing));
    await pace.step();
  }
  await folder.sync();
}

/** A file that somebody has removed must not keep its subdirectory from closing. */
function ignoreMissing(error: unknown): void {
  if (codeOf(error) !== 'ENOENT') {
    throw error;
  }
}

interface JobFile {
  entry: Entry;
  name: FileName | undefined;
  short: string;
}

function shorten(entries: Entry[]): Entry[] {
  const files = entries.map((entry) => ({
    entry,
    name: parseFileName(entry.original),
    short: shortName(entry.stored),
  }));
  const byId = new Map<string | undefined, JobFile[]>();
  for (const file of files) {
    const sharers = byId.get(file.name?.job) ?? [];
    sharers.push(file);
    byId.set(file.name?.job, sharers);
  }
  const ambiguous = new Set([...byId.values()].filter(isAmbiguous).flat());
  return files.map((file) => {
    const { entry, short } = file;
    if (ambiguous.has(file)) {
      return entry;
    }
    return { original: entry.original, stored: short, facts: entry.facts, conf: entry.conf && shortName(entry.conf) };
  });
}

/** A short name holds only the job's id, so files whose id has several histories here keep their long ones. */
function isAmbiguous(sharers: JobFile[]): boolean {
  const key = sharers[0]?.name?.key;
  const isOneJob = sharers.every(({ name }) => name?.key === key);
  const histories = sharers.filter(({ name }) => name?.kind === 'history');
  const shortNames = new Set(sharers.map(({ short }) => short));
  return !isOneJob || histories.length !== 1 || shortNames.size !== sharers.length;
}

/** The earliest and the latest time of some jobs. */
export class TimeSpan {
  private earliestMs = Infinity;
  private latestMs = -Infinity;

  cover(entries: Entry[]): void {
    for (const { facts } of entries) {
      this.earliestMs = Math.min(this.earliestMs, facts?.timeMs ?? Infinity);
      this.latestMs = Math.max(this.latestMs, facts?.timeMs ?? -Infinity);
    }
  }

  /** Undefined for a day with no jobs. */
  indexName(date: string): string | undefined {
    return this.earliestMs <= this.latestMs ? dayIndexName(date, this.earliestMs, this.latestMs) : undefined;
  }
}

/** All of the day's subdirectories must be closed. */
export async function joinDay(done: Folder, day: Day, pace: Pace): Promise<void> {
  const span = new TimeSpan();
  await writeDraft(done, async function* () {
    for (const subdirectory of day.subdirectories) {
      const entries = await readSubdirectory(done, subdirectory, { pace });
      span.cover(entries);
      yield Buffer.from(formatIndex(entries.map((entry) => within(subdirectory, entry))));
    }
  });
  await dropDayIndex(done, day);
  const name = span.indexName(day.date);
  if (name === undefined) {
    await done.remove(TEMP_INDEX);
  } else {
    await publishDraft(done, name);
  }
}
