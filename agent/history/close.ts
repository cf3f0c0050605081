/** Closing a subdirectory, and joining a finished day's indexes. Each can be cut short anywhere and run again. */
import type { Pace } from '../linux/pace.js';
import { isHistory, parseFileName, shortName } from './file-names.js';
import { publishDraft, TEMP_INDEX, writeDraft, writeIndex } from './index-file.js';
import { formatLine } from './index-line.js';
import type { Entry } from './job.js';
import { type Day, dayIndexName, dropDayIndex } from './layout.js';
import { byJob, INDEX, listFiles, readSubdirectory, SPARE_INDEX, within } from './read.js';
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
    await writeIndex(folder, SPARE_INDEX, shortened);
    await finishShortening(folder, shortened, pace);
  } else {
    await writeIndex(folder, INDEX, entries);
  }
}

/** `index` comes last, so every name in one is on disk, and a spare without one marks the work as unfinished. */
export async function finishShortening(folder: Folder, spare: Entry[], pace: Pace): Promise<void> {
  // The record of the long names must be on disk before the first of them goes.
  await folder.sync();
  const present = new Set(await listFiles(folder));
  const long = spare.filter(({ original, stored }) => original !== stored && present.has(original));
  for (const batch of batchesOf(long, widthFor(folder))) {
    await together(batch, ({ original, stored }) => folder.rename(original, stored));
    await pace.step();
  }
  await folder.sync();
  await writeIndex(folder, INDEX, spare);
}

/** A short name holds only the job's id, so files whose id has several histories here keep their long ones. */
function shorten(entries: Entry[]): Entry[] {
  const idOf = (entry: Entry | undefined): string | undefined => entry && parseFileName(entry.original)?.job;
  const jobs = [...byJob(entries).values()];
  const sharers = new Map<string | undefined, number>();
  for (const [first] of jobs) {
    sharers.set(idOf(first), (sharers.get(idOf(first)) ?? 0) + 1);
  }
  return jobs.flatMap((files) => {
    const isUnique =
      sharers.get(idOf(files[0])) === 1 &&
      files.filter(({ original }) => isHistory(original)).length === 1 &&
      new Set(files.map(({ original }) => shortName(original))).size === files.length;
    if (!isUnique) {
      return files;
    }
    return files.map((file) => ({ ...file, stored: shortName(file.stored), conf: file.conf && shortName(file.conf) }));
  });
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
      yield Buffer.from(entries.map((entry) => formatLine(within(subdirectory, entry))).join(''));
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
