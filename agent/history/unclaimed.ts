/** A move that is cut short can leave a job's companions in the archive and its history outside. They wait here. */
import type { Dir } from '../linux/dir.js';
import { using } from '../linux/file.js';
import type { Pace } from '../linux/pace.js';
import { isHistory, keyOf } from './file-names.js';
import { makeFolder } from './layout.js';
import { listFiles } from './read.js';

export const UNCLAIMED = 'unclaimed';

/** Moves them out of a subdirectory that is still open, and returns the names of the files that stay. */
export async function setAsideUnclaimed(done: Dir, dir: Dir, pace: Pace): Promise<string[]> {
  const names = await listFiles(dir, pace);
  const keys = new Set(names.filter(isHistory).map(keyOf));
  const setAside = (name: string): boolean | undefined =>
    using(makeFolder(done, UNCLAIMED), (unclaimed) => {
      if (unclaimed.stat(name)) {
        return false;
      }
      dir.rename(name, name, 'keep', unclaimed);
      return true;
    });
  return names.filter((name) => keys.has(keyOf(name)) || !setAside(name));
}
