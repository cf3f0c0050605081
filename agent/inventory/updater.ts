/** Takes what has been found out about single tasks into the cache. */
import type { Clock } from '../model/clock.js';
import type { Task } from '../model/task.js';
import type { RecordStore } from '../state/records.js';
import type { TaskCache } from './cache.js';
import type { Folder } from './folder.js';
import type { Holds } from './holds.js';
import { type Resting, unpack } from './resting.js';

export class Updater {
  private readonly measuredAtMs = new WeakMap<Task, number>();

  constructor(
    private readonly cache: TaskCache,
    private readonly records: RecordStore,
    private readonly holds: Holds,
    private readonly clock: Clock,
  ) {}

  set(folder: Folder, name: string, found: Task | Resting): void {
    const address = { root: folder.root, parent: folder.relative };
    if ('profile' in found && !this.holds.lingering(address)) {
      this.cache.set(folder, name, found);
      return;
    }
    const task = 'profile' in found ? unpack(folder.root, folder.relative, name, found) : found;
    this.cache.set(folder, name, this.withGrowth(this.holds.withLingering(task), folder, name));
    for (const attempt of task.isFiles ? [] : (task.id.members ?? [])) {
      this.cache.set(folder, attempt, undefined);
      folder.joinAttempt(attempt, name);
    }
  }

  /** Makes an attempt, and any that had joined it, part of the task whose logs it shares. */
  join(folder: Folder, attempt: string, first: string): void {
    for (const name of [attempt, ...(folder.laterAttemptsOf(attempt) ?? [])]) {
      this.cache.set(folder, name, undefined);
      folder.joinAttempt(name, first);
    }
    // What was known of the first attempt alone is not true of the task, and must not be acted on.
    this.cache.set(folder, first, '');
    folder.invalidate(first);
  }

  /** Its record goes only if `isProven` gone. */
  forget(folder: Folder, name: string, isProven: boolean): void {
    const attempts = [...(folder.laterAttemptsOf(name) ?? [])];
    for (const attempt of attempts) {
      folder.partAttempt(attempt);
      // Any that is left is a task of its own now, and a new listing finds it.
      folder.stamp = '';
    }
    this.cache.set(folder, name, undefined);
    folder.due?.delete(name);
    for (const gone of isProven && this.records.size > 0 ? [name, ...attempts] : []) {
      this.records.drop(folder.pathOf(gone));
    }
  }

  private withGrowth(task: Task, folder: Folder, name: string): Task {
    if (task.state !== 'running') {
      return task;
    }
    const before = folder.taskOf(name);
    const nowMs = this.clock.monotonicMs();
    const seconds = (nowMs - ((before && this.measuredAtMs.get(before)) ?? nowMs)) / 1000;
    const rate = (amountOf: (one: Task) => number): number =>
      Math.max(0, amountOf(task) - amountOf(before ?? task)) / seconds;
    const growth = {
      bytesPerS: rate(({ sizeBytes }) => sizeBytes),
      inodesPerS: rate(({ usage }) => usage.reduce((sum, { inodes }) => sum + inodes, 0)),
    };
    const measured = seconds > 0 ? { ...task, growth } : task;
    this.measuredAtMs.set(measured, nowMs);
    return measured;
  }
}
