/** The files of one archived job. */
import path from 'node:path';
import { Pace } from '../linux/pace.js';
import type { HistorySettings } from '../model/history-settings.js';
import { openArchive } from './archive.js';
import { keyOf } from './file-names.js';
import { readSubdirectory } from './read.js';
import type { ArchivedJob } from './search.js';
import { openArchived } from './summary.js';

const CHUNK_BYTES = 256 * 1024;

type Archive = Pick<HistorySettings, 'done'>;

export interface JobFile {
  /** The name that it came with. */
  name: string;
  path: string;
  sizeBytes: number;
}

export async function listJobFiles(settings: Archive, job: ArchivedJob): Promise<JobFile[]> {
  using done = openArchive(settings.done);
  if (!done) {
    return [];
  }
  const home = path.basename(path.dirname(job.path));
  const entries = await readSubdirectory(done, home, new Pace());
  return entries
    .filter(({ original }) => keyOf(original) === keyOf(job.originalName))
    .map(({ original, stored }) => ({
      name: original,
      path: path.join(settings.done, home, stored),
      sizeBytes: done.stat(`${home}/${stored}`)?.lengthBytes ?? 0,
    }));
}

/** The bytes of a file that `listJobFiles` or a search gave. Nothing is opened before the first is asked for. */
export async function* readJobFile(settings: Archive, { path }: Pick<JobFile, 'path'>): AsyncGenerator<Buffer> {
  using file = openArchived(settings, path);
  if (!file) {
    throw new Error(`${path} is in the index but not on disk; run "tasklogs history verify"`);
  }
  for (let start = 0; start < file.stat.lengthBytes; start += CHUNK_BYTES) {
    yield await Promise.resolve(file.read({ start, end: start + CHUNK_BYTES }));
  }
}
