import type { NodeSettings } from '../model/config.js';
import type { Task, TaskFile } from '../model/task.js';
import { MAX_MARKER_BYTES } from './kept-ranges.js';

export function expiresAtMs(task: Task, node: NodeSettings): number {
  return task.finishedAtMs + node.retainFor;
}

/** `retainFor` ends a guarantee that is longer than it. */
export function guaranteedUntilMs(task: Task, node: NodeSettings): number {
  return task.finishedAtMs + Math.min(node.guaranteeFor, node.retainFor);
}

export function isExpired(task: Task, node: NodeSettings, nowMs: number): boolean {
  return task.state === 'finished' && !task.held && nowMs >= expiresAtMs(task, node);
}

export function isEvictable(task: Task, node: NodeSettings, nowMs: number): boolean {
  return task.state === 'finished' && nowMs >= guaranteedUntilMs(task, node);
}

/** Sealing would break a task that comes back. */
export function shouldSeal(task: Task): boolean {
  const seal = task.parts[0]?.layout.root.seal;
  return seal === 'always' || (seal === 'auto' && !task.canComeBack);
}

/** A file with a second hard link may be anybody's: its content and mode are not ours to change. */
export function isSealable(file: TaskFile): boolean {
  return (file.role === 'log' || file.role === 'compressed' || file.role === 'index') && file.stat.links === 1;
}

export function isWritable(file: TaskFile): boolean {
  return (file.stat.mode & 0o222) !== 0;
}

export function isSealed(files: TaskFile[]): boolean {
  return files.some(isSealable) && !files.some((file) => isSealable(file) && isWritable(file));
}

export function longestCutLogBytes({ settings, attempts }: Task): number {
  return (settings.retainHead + settings.retainSize + MAX_MARKER_BYTES) * attempts;
}

/** Whether a log may need cutting, or its indexes correcting. Only a look inside can tell for sure. */
export function mayNeedCut(task: Task, file: TaskFile, indexed: boolean): boolean {
  if (file.role !== 'log' || file.stat.links !== 1) {
    return false;
  }
  const budgetBytes = task.settings.retainHead + task.settings.retainSize;
  if (isWritable(file)) {
    return indexed || file.stat.lengthBytes > budgetBytes;
  }
  return file.stat.lengthBytes > longestCutLogBytes(task);
}

export function isUntidy(task: Task, files: TaskFile[]): boolean {
  const indexed = files.some((file) => file.role === 'index');
  const seal = shouldSeal(task);
  return files.some(
    (file) =>
      file.role === 'staged' || (seal && isSealable(file) && isWritable(file)) || mayNeedCut(task, file, indexed),
  );
}
