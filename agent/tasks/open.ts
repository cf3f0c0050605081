/** Opens the files that a measurement found, and asks the kernel who else has them open. */
import fs from 'node:fs';
import { enterTask, rootOf } from '../layouts/places.js';
import { File } from '../linux/file.js';
import { isSameFile } from '../linux/stat.js';
import { codeOf } from '../linux/sys.js';
import { isLog, type TaskFile } from '../model/measurement.js';

/** Undefined if the name no longer leads to the file that was measured. */
export function openTaskFile(file: TaskFile, flags: number = fs.constants.O_RDONLY): File | undefined {
  if (file.watchedPath !== undefined) {
    return undefined;
  }
  const { layout, parent } = file.place;
  const isInRoot = layout.shape === 'files' && parent === '';
  using entered = file.descriptor || isInRoot ? undefined : enterTask(file.place, file.folder);
  const dir = isInRoot ? rootOf(layout) : entered;
  const open = file.descriptor ? File.behind(file.descriptor, flags) : dir?.openFile(file.name, flags);
  if (isSameFile(file.stat, open?.stat)) {
    return open;
  }
  open?.close();
  return undefined;
}

/** Whether any process, in any namespace, has the file open for writing. */
export function isWritten(file: TaskFile): boolean {
  if (file.descriptor !== undefined) {
    return true;
  }
  try {
    using open = openTaskFile(file);
    return open !== undefined && !open.takeLease();
  } catch (error) {
    // An agent that is not root may be unable to open a task's data, which must not make the task unknown.
    if (!isLog(file) && codeOf(error) === 'EACCES') {
      return false;
    }
    throw error;
  }
}

/** Any of the task's own files counts, whatever its name. */
export function hasWriter(files: readonly TaskFile[]): boolean {
  return files
    .filter(isTasksOwn)
    .sort((a, b) => b.stat.mtimeMs - a.stat.mtimeMs)
    .some(isWritten);
}

export function isTasksOwn({ role, stat }: TaskFile): boolean {
  return stat.type === 'file' && role !== 'notice' && role !== 'staged';
}
