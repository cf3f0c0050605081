/** Closing a subdirectory, and joining a finished day's indexes. Each can be cut short anywhere and run again. */
import type { Dir } from '../linux/dir.js';
import type { Pace } from '../linux/pace.js';
import { isHistory, parseFileName, shortName } from './file-names.js';
import { Draft, TEMP_INDEX, writeIndex } from './index-file.js';
import { formatLine } from './index-line.js';
import type { Entry } from './job.js';
import { type Day, dayIndexName, dropDayIndex } from './layout.js';
import { byJob, INDEX, readSubdirectory, SPARE_INDEX, within } from './read.js';

export async function closeSubdirectory(dir: Dir, entries: Entry[], shortNames: boolean, pace: Pace): Promise<void> {
  if (shortNames) {
    const shortened = shorten(entries);
    writeIndex(dir, SPARE_INDEX, shortened);
    await finishShortening(dir, shortened, pace);
  } else {
    writeIndex(dir, INDEX, entries);
  }
}

/** `index` comes last, so every name in one is on disk, and a spare without one marks the work as unfinished. */
export async function finishShortening(dir: Dir, spare: Entry[], pace: Pace): Promise<void> {
  // The record of the long names must be on disk before the first of them goes.
  dir.sync();
  for (const { original, stored } of spare) {
    if (original !== stored && dir.stat(original)) {
      dir.rename(original, stored, 'keep');
    }
    await pace.step();
  }
  dir.sync();
  writeIndex(dir, INDEX, spare);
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

/** All of the day's subdirectories must be closed. */
export async function joinDay(done: Dir, day: Day, pace: Pace): Promise<void> {
  const draft = new Draft(done);
  try {
    let [earliestMs, latestMs] = [Infinity, -Infinity];
    for (const name of day.subdirectories) {
      const entries = await readSubdirectory(done, name, pace);
      for (const { facts } of entries) {
        earliestMs = Math.min(earliestMs, facts?.timeMs ?? Infinity);
        latestMs = Math.max(latestMs, facts?.timeMs ?? -Infinity);
      }
      draft.append(entries.map((entry) => formatLine(within(name, entry))).join(''));
    }
    dropDayIndex(done, day);
    if (earliestMs <= latestMs) {
      draft.publish(dayIndexName(day.date, earliestMs, latestMs));
    } else {
      done.unlink(TEMP_INDEX);
    }
  } finally {
    draft.close();
  }
}
