/** A move that is cut short can leave a job's companions in the archive and its history outside. They wait here. */
import { isHistory, keyOf } from './file-names.js';
import { makeFolder } from './layout.js';
import { exists, type Folder } from './storage/folder.js';

export const UNCLAIMED = 'unclaimed';

/** Moves them out of a subdirectory that is still open, and returns those of its files' `names` that stay. */
export async function setAsideUnclaimed(done: Folder, folder: Folder, names: string[]): Promise<string[]> {
  const keys = new Set(names.filter(isHistory).map(keyOf));
  const staying = new Set(names);
  for (const name of names.filter((one) => !keys.has(keyOf(one)))) {
    using unclaimed = await makeFolder(done, UNCLAIMED);
    if (!(await exists(unclaimed, name))) {
      await folder.rename(name, name, { to: unclaimed });
      staying.delete(name);
    }
  }
  return [...staying];
}
