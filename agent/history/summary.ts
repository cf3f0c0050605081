/** One archived job's summary. */
import { type Archive, openArchive } from './archive.js';
import { readClaims } from './describe.js';
import { claimsInName, parseFileName } from './file-names.js';
import { type Claims, isoTime } from './job.js';
import { findStored } from './job-files.js';
import { type ArchivedJob, searchHistory } from './search.js';

/** What the history does not say is null. */
export interface JobSummary extends ArchivedJob {
  launchTime: string | null;
  maps: TaskCounts;
  reduces: TaskCounts;
  /** Why some or all of its content could not be read. */
  unreadable: string | null;
}

export interface TaskCounts {
  total: number | null;
  finished: number | null;
  failed: number | null;
}

/** Undefined if the job is not archived. Of several with one id, the newest unless `tracker` or `attempt` says. */
export async function summarizeJob(
  settings: Archive,
  job: string,
  tracker?: string,
  attempt?: string,
): Promise<JobSummary | undefined> {
  for await (const found of searchHistory(settings, { job, tracker, attempt, limit: 1 })) {
    const name = parseFileName(found.originalName);
    const named = name ? claimsInName(name) : {};
    const read = await claimsOf(settings, found);
    return {
      ...found,
      launchTime: isoTime(read.launchMs ?? named.launchMs),
      maps: {
        total: read.totalMaps ?? null,
        finished: read.finishedMaps ?? named.finishedMaps ?? null,
        failed: read.failedMaps ?? null,
      },
      reduces: {
        total: read.totalReduces ?? null,
        finished: read.finishedReduces ?? named.finishedReduces ?? null,
        failed: read.failedReduces ?? null,
      },
      unreadable: read.unreadable ?? null,
    };
  }
  return undefined;
}

async function claimsOf(settings: Archive, job: ArchivedJob): Promise<Claims> {
  using done = await openArchive(settings);
  const stored = done && (await findStored(settings, done, job.path));
  const name = parseFileName(job.originalName);
  return done && stored && name ? await readClaims({ folder: done, stored, name }, 'all') : {};
}
