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

/** Whether a finished task's logs need no look inside: small and in their final mode. */
export function isSettled(task: Task, files: TaskFile[]): boolean {
  const { retainHead, retainSize } = task.settings;
  const budgetBytes = (retainHead + retainSize + MAX_MARKER_BYTES) * task.attempts;
  return files.every(
    (file) =>
      file.role !== 'staged' &&
      !(isSealable(file) && isWritable(file)) &&
      !(file.role === 'log' && file.stat.links === 1 && file.stat.lengthBytes > budgetBytes),
  );
}
