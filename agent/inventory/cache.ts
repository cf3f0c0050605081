/** Every task that is known, by folder, with running totals. It holds what it is given, and looks at nothing. */
import type { Resting as RestingTasks } from '../model/snapshot.js';
import type { Address, EndedTask, Task } from '../model/task.js';
import { BLOCK_BYTES } from '../policy/sizes.js';
import { type Entry, Folder } from './folder.js';
import { isAtRest, Profiles, pack, type Resting, unpack } from './resting.js';

export class TaskCache implements RestingTasks {
  /** Every task that is not at rest. */
  readonly active = new Set<Task>();
  /** Counts changes among the finished tasks that are not sealed. */
  unsealedVersion = 0;
  private readonly roots = new Map<string, Map<string, Folder>>();
  private readonly totals = new Map<number, { bytes: number; inodes: number }>();
  private readonly profiles = new Profiles();
  private restingCount = 0;
  /** No resting task finished before this. */
  private earliestFinishMs = Infinity;

  get size(): number {
    return this.restingCount + this.active.size;
  }

  foldersOf(root: string): Map<string, Folder> {
    const folders = this.roots.get(root) ?? new Map<string, Folder>();
    this.roots.set(root, folders);
    return folders;
  }

  *folders(): Generator<Folder> {
    for (const folders of this.roots.values()) {
      yield* folders.values();
    }
  }

  folderOf({ root, parent }: Pick<Address, 'root' | 'parent'>): Folder {
    const folders = this.foldersOf(root);
    const folder = folders.get(parent) ?? new Folder(root, parent);
    folders.set(parent, folder);
    return folder;
  }

  /** By any of its attempts. */
  get({ root, parent, name }: Address): Task | undefined {
    const folder = this.roots.get(root)?.get(parent);
    return folder?.taskOf(folder.taskName(name));
  }

  /** The folder and the name that a task's path stands for. */
  resolve(path: string): { folder: Folder; name: string } | undefined {
    const root = [...this.roots.keys()].find((one) => path.startsWith(`${one}/`));
    const slash = path.lastIndexOf('/');
    const folder =
      root === undefined
        ? undefined
        : this.roots.get(root)?.get(path.slice(root.length + 1, Math.max(slash, root.length)));
    const name = path.slice(slash + 1);
    return folder && folder.entries.has(folder.taskName(name)) ? { folder, name: folder.taskName(name) } : undefined;
  }

  set(folder: Folder, name: string, given: Entry | undefined): void {
    const before = folder.entries.get(name);
    const entry = typeof given === 'object' ? this.compact(given) : given;
    this.count(before, -1);
    this.count(entry, 1);
    if (unsealedFinish(before) !== unsealedFinish(entry)) {
      this.unsealedVersion++;
    }
    if (entry === undefined) {
      folder.entries.delete(name);
    } else {
      folder.entries.set(name, entry);
    }
  }

  usageOn(device: number): { bytes: number; inodes: number } {
    return this.totals.get(device) ?? { bytes: 0, inodes: 0 };
  }

  /** The resting ones. */
  tasks(): Generator<EndedTask> {
    return this.restingWhere(() => true);
  }

  *all(): Generator<Task> {
    yield* this.active;
    yield* this.tasks();
  }

  /** The resting tasks that finished before a time. */
  finishedBefore(timeMs: number): EndedTask[] {
    if (timeMs < this.earliestFinishMs) {
      return [];
    }
    let earliestMs = Infinity;
    const isBefore = ({ finishedAtMs }: Summary): boolean => {
      earliestMs = Math.min(earliestMs, finishedAtMs);
      return finishedAtMs <= timeMs;
    };
    const found = [...this.restingWhere(isBefore)];
    this.earliestFinishMs = earliestMs;
    return found;
  }

  hasFinishedBefore(timeMs: number, device: number): boolean {
    const isOnDisk = (summary: Summary): boolean =>
      ('profile' in summary ? [summary.profile] : summary.usage).some((one) => one.device === device);
    return (
      timeMs >= this.earliestFinishMs &&
      !this.restingWhere((summary) => summary.finishedAtMs <= timeMs && isOnDisk(summary)).next().done
    );
  }

  /** When each of the resting tasks that are not sealed finished. */
  unsealedFinishes(): number[] {
    const times: number[] = [];
    for (const { entries } of this.folders()) {
      for (const entry of entries.values()) {
        const timeMs = unsealedFinish(entry);
        if (timeMs !== undefined) {
          times.push(timeMs);
        }
      }
    }
    return times;
  }

  /** The resting tasks that `isWanted` picks by their summaries. */
  *restingWhere(isWanted: (summary: Summary) => boolean): Generator<EndedTask> {
    for (const folder of this.folders()) {
      for (const [name, entry] of folder.entries) {
        if (isResting(entry) && isWanted(entry)) {
          yield 'profile' in entry ? unpack(folder.root, folder.relative, name, entry) : entry;
        }
      }
    }
  }

  private compact(entry: Task | Resting): Task | Resting {
    if (!('profile' in entry)) {
      return pack(entry, this.profiles) ?? entry;
    }
    entry.profile = this.profiles.share(entry.profile);
    return entry;
  }

  private count(entry: Entry | undefined, sign: 1 | -1): void {
    if (entry === undefined || typeof entry === 'string') {
      return;
    }
    if (!isResting(entry)) {
      this.active[sign > 0 ? 'add' : 'delete'](entry);
      return;
    }
    this.restingCount += sign;
    this.earliestFinishMs = Math.min(this.earliestFinishMs, sign > 0 ? entry.finishedAtMs : Infinity);
    const usage =
      'profile' in entry ? [{ device: entry.profile.device, bytes: entry.bytes, inodes: entry.inodes }] : entry.usage;
    for (const { device, bytes, inodes } of usage) {
      const total = this.usageOn(device);
      this.totals.set(device, { bytes: total.bytes + sign * bytes, inodes: total.inodes + sign * inodes });
    }
  }
}

export type Summary = Resting | EndedTask;

export function isSealedTask(summary: Summary): boolean {
  return 'profile' in summary ? summary.profile.sealed : summary.sealed;
}

/** Whether it took more than rounding each file up to a block explains, when it was last measured. */
export function wasAllocatedAhead(summary: Summary): boolean {
  const usage = 'profile' in summary ? [summary] : summary.usage;
  const leastDataBytes = usage.reduce((sum, { bytes, inodes }) => sum + bytes - inodes * BLOCK_BYTES, 0);
  return leastDataBytes > summary.sizeBytes;
}

function isResting(entry: Entry): entry is Summary {
  return typeof entry !== 'string' && ('profile' in entry || isAtRest(entry));
}

function unsealedFinish(entry: Entry | undefined): number | undefined {
  return entry !== undefined && isResting(entry) && !isSealedTask(entry) ? entry.finishedAtMs : undefined;
}
