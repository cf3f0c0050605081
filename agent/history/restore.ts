/** Copies a job out of the archive under its original names, for a history server to show. */
import { randomUUID } from 'node:crypto';
import { isWithin, joinLocation } from '../config/history-location.js';
import { UsageError } from '../config/usage-error.js';
import { Pace } from '../linux/pace.js';
import { resolveLocation } from './add.js';
import { type Archive, openArchive } from './archive.js';
import { copyTo, readIfSame } from './copy.js';
import { isHistory } from './file-names.js';
import type { Entry } from './job.js';
import { entriesOf } from './job-files.js';
import { type ArchivedJob, describeChoice, type HistoryQuery, searchHistory } from './search.js';
import { exists, type Folder } from './storage/folder.js';
import { createFolder } from './storage/open.js';

export interface RestoredFile {
  path: string;
  /** The directory had it already, with the same bytes. */
  wasPresent: boolean;
}

/** Every attempt, unless `which` names one. It overwrites nothing, and can be interrupted and run again. */
export async function* restoreJob(
  settings: Archive,
  which: Pick<HistoryQuery, 'tracker' | 'attempt'> & { job: string },
  directory: string,
  signal?: AbortSignal,
): AsyncGenerator<RestoredFile> {
  const location = resolveLocation(directory);
  if (isWithin(resolveLocation(settings.done), location)) {
    throw new UsageError(`${directory} is in the archive; name a directory outside ${settings.done}`);
  }
  const jobs: ArchivedJob[] = [];
  for await (const job of searchHistory(settings, which, signal)) {
    jobs.push(job);
  }
  using done = await openArchive(settings, signal);
  const entries: Entry[] = [];
  for (const job of jobs) {
    entries.push(...(done ? await entriesOf(done, job) : []));
  }
  if (!done || entries.length === 0) {
    throw new Error(`${describeChoice(which)} is not in the archive ${settings.done}`);
  }
  using target = await createFolder(location, { hdfs: settings.hdfs, signal });
  const present = await findPresent(entries, { done, target, location }, new Pace(signal));
  // A server that sees a history expects its companions to be there.
  entries.sort((a, b) => Number(isHistory(a.original)) - Number(isHistory(b.original)));
  for (const { original, stored } of entries) {
    const wasPresent = present.has(original);
    if (!wasPresent) {
      // History servers pass over a name that starts with a dot.
      await copyTo({ folder: done, name: stored }, { folder: target, name: original }, `.tasklogs-${randomUUID()}`);
    }
    yield { path: joinLocation(location, original), wasPresent };
  }
  await target.sync();
}

/** Throws, before anything is copied, if one of the names is taken by other content. */
async function findPresent(
  entries: Entry[],
  { done, target, location }: { done: Folder; target: Folder; location: string },
  pace: Pace,
): Promise<Set<string>> {
  const present = new Set<string>();
  for (const { original, stored } of entries) {
    if (!(await exists(target, original))) {
      continue;
    }
    if (!(await readIfSame({ folder: done, name: stored }, { folder: target, name: original }, pace))) {
      throw new Error(`${joinLocation(location, original)} is there already, with other content; nothing was restored`);
    }
    present.add(original);
  }
  return present;
}
