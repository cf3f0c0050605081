/** What retiring and evicting share. */
import { removeParent, removeTask } from '../actions/remove.js';
import { measure } from '../layouts/measure.js';
import { pathOf } from '../layouts/places.js';
import { hasWriter } from '../layouts/task-files.js';
import type { Report } from '../model/event.js';
import type { Measurement } from '../model/task.js';
import { onTodaysClock } from '../policy/clock-jumps.js';
import { weightOf } from '../policy/space.js';
import { messageOf } from '../text/errors.js';
import type { Folder } from './folder.js';
import type { Pass } from './pass.js';
import type { TrackedTask } from './tracked-task.js';

const MAX_NAMED_ATTEMPTS = 200;

/** Measures a finished task just before acting on it. Undefined if it is no longer what the decision was about. */
export function measureAgain(pass: Pass, task: TrackedTask): Measurement | undefined {
  const measured = measure(task.places);
  const { home, modifiedMs, sizeBytes } = measured;
  // The size too, because a file dated in the future hides every other mtime.
  const isUnchanged = modifiedMs <= task.modifiedMs && sizeBytes === task.sizeBytes;
  if (home?.inode === task.inode && home.birthMs === task.birthMs && isUnchanged) {
    return measured;
  }
  pass.observe(task);
  return undefined;
}

/** Puts finish times on record, so that a removal that is interrupted is carried on. */
export function announceRemoval(pass: Pass, tasks: TrackedTask[]): void {
  const { memory } = pass.around;
  for (const task of pass.dryRun ? [] : tasks) {
    if (task.knowledge?.emptiedMs !== undefined) {
      continue;
    }
    task.knowledge = { ...task.knowledge, emptiedMs: task.finishedAtMs };
    memory.note(task);
  }
  memory.flush();
}

export function remove(pass: Pass, task: TrackedTask, why: Pick<Report, 'type' | 'reason' | 'setting'>): void {
  const measured = measureAgain(pass, task);
  if (!measured) {
    return;
  }
  if (pass.dryRun ? hasWriter(measured.files) : !removeTask(measured)) {
    pass.observe(task);
    return;
  }
  const [bytesBefore, finishedAt] = [weightOf(task), new Date(task.finishedAtMs).toISOString()];
  const attempts = task.attempts > 1 ? task.parts.slice(1, MAX_NAMED_ATTEMPTS).map(({ name }) => name) : undefined;
  const [mount] = measured.mounts;
  pass.account(task, () => {
    if (mount === undefined || pass.dryRun) {
      task.state = 'gone';
    } else {
      pass.observe(task);
    }
  });
  if (mount !== undefined) {
    pass.raise({ type: 'agent.error', ...task.label, reason: `${mount} is a mount point, so it is left alone` });
    if (measured.files.length === 0) {
      return;
    }
  }
  for (const part of task.parts) {
    markDue(pass.around.inventory.folderOf(part));
  }
  pass.report({ ...why, ...task.label, freedBytes: bytesBefore - weightOf(task), finishedAt, attempts });
}

/** A parent goes with its last task. One that we did not empty may be about to get its first, so it waits `retainFor`. */
export async function removeEmptiedParents(pass: Pass): Promise<void> {
  const { inventory, config, memory, pace, roots, isPaused } = pass.around;
  if (pass.dryRun || isPaused()) {
    return;
  }
  const isOld = (folder: Folder): boolean =>
    folder.mtimeMs > 0 && pass.nowMs - onTodaysClock(folder.mtimeMs, memory.jumps) >= config.node.retainFor;
  await pace.each('removing parents', [...inventory.folders()].reverse(), (folder) => {
    if (!folder.name || folder.removal === 'kept' || !folder.isEmpty || roots.problems.has(folder.layout)) {
      return;
    }
    if ((folder.removal !== 'due' && !isOld(folder)) || folder.layout.isActive?.(folder.relative)) {
      return;
    }
    try {
      folder.removal = 'kept';
      if (!removeParent(folder)) {
        return;
      }
      inventory.folderOf(folder)?.folders.delete(folder.name);
      markDue(inventory.folderOf(folder));
    } catch (error) {
      folder.removal = 'due';
      pass.failures++;
      pass.raise({ type: 'agent.error', path: pathOf(folder), reason: `removing failed: ${messageOf(error)}` });
    }
  });
}

function markDue(folder: Folder | undefined): void {
  if (folder) {
    folder.removal = 'due';
  }
}
