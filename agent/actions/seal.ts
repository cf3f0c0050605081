import { openTaskFile } from '../layouts/task-files.js';
import { using } from '../linux/file.js';
import { isUnchanged } from '../linux/stat.js';
import { sys } from '../linux/sys.js';
import type { TaskFile } from '../model/task.js';
import { isSealable, isWritable } from '../policy/lifetime.js';

/** Makes logs and indexes read-only. False if one has changed or has a writer: the task has come back. */
export function seal(files: TaskFile[]): boolean {
  return files
    .filter((file) => isSealable(file) && isWritable(file))
    .every((file) =>
      using(openTaskFile(file), (open) => {
        if (open.stat.links !== 1 || !isUnchanged(file.stat, open.stat) || !open.takeLease()) {
          return false;
        }
        sys.setMode(open.fd, open.stat.mode & 0o555);
        return true;
      }),
    );
}
