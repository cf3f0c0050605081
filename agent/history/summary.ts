/** One archived job: its summary, and its files. */
import path from 'node:path';
import { type File, using } from '../linux/file.js';
import type { HistorySettings } from '../model/history-settings.js';
import { openArchive } from './archive.js';
import { readClaims } from './describe.js';
import { claimsInName, parseFileName, shortName } from './file-names.js';
import { isoTime } from './job.js';
import { type ArchivedJob, searchHistory } from './search.js';

type Archive = Pick<HistorySettings, 'done'>;

/** What the history does not say is null. */
export interface JobSummary extends ArchivedJob {
  launchTime: string | null;
  maps: TaskCounts;
  reduces: TaskCounts;
}

export interface TaskCounts {
  total: number | null;
  finished: number | null;
  failed: number | null;
}

/** Undefined if the job is not archived. Of two trackers' jobs with one id, the newer unless `tracker` says. */
export async function summarizeJob(settings: Archive, job: string, tracker?: string): Promise<JobSummary | undefined> {
  for await (const found of searchHistory(settings, { job, tracker, limit: 1 })) {
    const name = parseFileName(found.originalName);
    const named = name ? claimsInName(name) : {};
    const read =
      using(openArchive(settings.done), (done) => {
        const claims = namesOf(settings, found.path).map((stored) => readClaims(done, stored));
        return claims.find((candidate) => Object.keys(candidate).length > 0);
      }) ?? {};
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
    };
  }
  return undefined;
}

/** Opens a `path` or `confPath` that search gave, never through a link. Undefined if it is gone. The caller closes it. */
export function openArchived(settings: Archive, file: string): File | undefined {
  return using(openArchive(settings.done), (done) =>
    namesOf(settings, file).reduce<File | undefined>((open, stored) => open ?? done.openFile(stored), undefined),
  );
}

/** Its subdirectory may have closed since the search, and shortened its name. */
function namesOf(settings: Archive, file: string): string[] {
  const stored = path.relative(settings.done, file);
  return [...new Set([stored, path.join(path.dirname(stored), shortName(path.basename(stored)))])];
}
