/** The files of one archived job. */
import path from 'node:path';
import { isWithin, joinLocation } from '../config/history-location.js';
import { Pace } from '../linux/pace.js';
import { type Archive, openArchive } from './archive.js';
import { inside, partsOf } from './copy.js';
import { isRolling, keyOf, shortName } from './file-names.js';
import type { Entry } from './job.js';
import { readSubdirectory, within } from './read.js';
import { eventFilesOf, listMembers } from './rolling.js';
import type { ArchivedJob } from './search.js';
import { chunksOf, exists, type Folder } from './storage/folder.js';

export interface JobFile {
  /** The name that it came with. In a rolling log, `DIRECTORY/FILE`. */
  name: string;
  path: string;
  sizeBytes: number;
}

export async function listJobFiles(settings: Archive, job: ArchivedJob): Promise<JobFile[]> {
  using done = await openArchive(settings);
  const files: JobFile[] = [];
  if (!done) {
    return files;
  }
  for (const { original, stored } of await entriesOf(done, job)) {
    const place = { folder: done, name: stored };
    for (const part of await partsOf(place)) {
      const { name } = inside(place, part);
      const status = await done.status(name);
      if (status) {
        files.push({
          name: joinLocation(original, part),
          path: joinLocation(settings.done, name),
          sizeBytes: status.lengthBytes,
        });
      }
    }
  }
  return files;
}

/**
 * The bytes at a path that `listJobFiles` or a search gave, never through a link. For a rolling log's directory, its
 * event files one after another. Nothing is opened before the first bytes are asked for.
 */
export async function* readJobFile(settings: Archive, file: Pick<JobFile, 'path'>): AsyncGenerator<Buffer> {
  using done = await openArchive(settings);
  const stored = done && (await findStored(settings, done, file.path));
  if (!done || !stored) {
    throw notOnDisk(file.path);
  }
  const parts = isRolling(stored) ? eventFilesOf(await listMembers(done, stored)) : [''];
  for (const part of parts) {
    using open = await done.open(joinLocation(stored, part));
    if (!open) {
      throw notOnDisk(file.path);
    }
    yield* chunksOf(open);
  }
}

/** With paths from `done`. */
export async function entriesOf(done: Folder, job: ArchivedJob): Promise<Entry[]> {
  const home = path.basename(path.dirname(job.path));
  const key = keyOf(job.originalName);
  const entries = await readSubdirectory(done, home, { pace: new Pace() });
  return entries.filter(({ original }) => keyOf(original) === key).map((entry) => within(home, entry));
}

/** A file's path from `done`. Its subdirectory may have closed since the search, and shortened its name. */
export async function findStored(settings: Archive, done: Folder, location: string): Promise<string | undefined> {
  if (!isWithin(settings.done, location) || location.split('/').includes('..')) {
    throw new Error(`${location} is not in the archive`);
  }
  const stored = location.slice(settings.done.length).replace(/^\//, '');
  for (const name of [stored, path.join(path.dirname(stored), shortName(path.basename(stored)))]) {
    if (await exists(done, name)) {
      return name;
    }
  }
  return undefined;
}

function notOnDisk(location: string): Error {
  return new Error(`${location} is in the index but not on disk; run "tasklogs history verify"`);
}
