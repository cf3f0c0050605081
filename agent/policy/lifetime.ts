/** When a task's logs are cut, sealed and removed. */
import type { NodeSettings } from '../model/config.js';
import type { Measurement, TaskFile } from '../model/measurement.js';
import type { EndedTask, Task } from '../model/task.js';
import { MAX_MARKER_BYTES } from './kept-ranges.js';
import { hasHole, isChangeable } from './sizes.js';

type Budget = Pick<Task, 'settings' | 'attempts'>;

export function expiresAtMs({ finishedAtMs }: Pick<EndedTask, 'finishedAtMs'>, node: NodeSettings): number {
  return finishedAtMs + node.retainFor;
}

/** `retainFor` ends a guarantee that is longer than it. */
export function guaranteedUntilMs(task: EndedTask, node: NodeSettings): number {
  return task.finishedAtMs + Math.min(node.guaranteeFor, node.retainFor);
}

export function isExpired(task: Task, node: NodeSettings, nowMs: number): task is EndedTask {
  return task.state === 'finished' && !task.held && nowMs >= expiresAtMs(task, node);
}

export function isEvictable(task: Task, node: NodeSettings, nowMs: number): task is EndedTask {
  return task.state === 'finished' && nowMs >= guaranteedUntilMs(task, node);
}

export function isSealable(file: TaskFile): boolean {
  return (
    (file.role === 'log' || file.role === 'compressed' || file.role === 'index') &&
    isChangeable(file) &&
    !file.descriptor
  );
}

export function isWritable(file: TaskFile): boolean {
  return (file.stat.mode & 0o222) !== 0;
}

export function isSealed(files: readonly TaskFile[]): boolean {
  return files.some(isSealable) && !files.some((file) => isSealable(file) && isWritable(file));
}

export function longestCutLogBytes({ settings, attempts }: Budget): number {
  return (settings.retainHead + settings.retainSize + MAX_MARKER_BYTES) * attempts;
}

/** Whether a log may need cutting, or its indexes correcting. Only a look inside can tell for sure. */
export function mayNeedCut(task: Budget, file: TaskFile, isIndexed: boolean): boolean {
  if (file.role !== 'log' || !isSealable(file)) {
    return false;
  }
  const { lengthBytes } = file.stat;
  if (hasHole(file) || lengthBytes > longestCutLogBytes(task)) {
    return true;
  }
  return isWritable(file) && (isIndexed || lengthBytes > task.settings.retainHead + task.settings.retainSize);
}

export function workLeft(
  { files, parts: [home] }: Measurement,
  task: Budget & Pick<Task, 'canComeBack'>,
): Pick<Task, 'needsCut' | 'needsSeal' | 'interrupted'> {
  const interrupted = files.some((file) => file.role === 'staged');
  if (!home || home.layout.isSchedulersOwn?.(home)) {
    return { needsCut: false, needsSeal: false, interrupted };
  }
  const isIndexed = files.some((file) => file.role === 'index');
  const { seal } = home.layout.root;
  // Sealing would break a task that comes back.
  const seals = seal === 'always' || (seal === 'auto' && !task.canComeBack);
  return {
    needsCut: files.some((file) => mayNeedCut(task, file, isIndexed)),
    needsSeal: seals && files.some((file) => isSealable(file) && isWritable(file)),
    interrupted,
  };
}
