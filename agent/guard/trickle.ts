/**
 * Most tasks write a line now and then, far from any limit. Until one of a task's files begins another block, or its
 * directory changes, measuring it again would lead to nothing. A glance shows that, for much less.
 */
import { enterTask, rootOf } from '../layouts/places.js';
import type { Dir } from '../linux/dir.js';
import { isSameFile, isSettled } from '../linux/stat.js';
import type { FileStat } from '../model/file.js';
import type { Measurement, Part, Place } from '../model/measurement.js';
import type { Task } from '../model/task.js';
import { BLOCK_BYTES } from '../policy/sizes.js';

export class Trickle {
  /** Of all its files, at the last glance. */
  private lengthBytes: number;

  private constructor(
    private readonly part: Part,
    private readonly measured: Measurement,
  ) {
    this.lengthBytes = measured.files.reduce((sum, { stat }) => sum + stat.lengthBytes, 0);
  }

  /** Undefined if a glance could miss something that matters. */
  static of(task: Task, places: readonly Place[], measured: Measurement): Trickle | undefined {
    const [part] = measured.parts;
    const isEnough = part && places.length === 1 && isFarFromLimits(task, measured) && showsEveryFile(part, measured);
    return isEnough ? new Trickle(part, measured) : undefined;
  }

  /** True if the task has written since the last glance, and only within the blocks that it had begun. */
  glance(): boolean {
    const { layout, parent } = this.part;
    const isAtTop = layout.shape === 'files' && !parent;
    using entered = isAtTop ? undefined : enterTask(this.part);
    const dir = isAtTop ? rootOf(layout) : entered;
    const lengthBytes = dir && this.hasSameEntries(dir) ? this.lengthWithinBlocks(dir) : undefined;
    if (lengthBytes === undefined || lengthBytes <= this.lengthBytes) {
      return false;
    }
    this.lengthBytes = lengthBytes;
    return true;
  }

  /** In a directory that tasks share, the guard is told of a task's new files. */
  private hasSameEntries(dir: Dir): boolean {
    if (this.part.layout.shape === 'files') {
      return true;
    }
    const { home } = this.measured;
    const now = dir.self();
    return isSameFile(now, home) && now.ctimeMs === home?.ctimeMs;
  }

  /** Undefined if a file has done more than add to its last block. */
  private lengthWithinBlocks(dir: Dir): number | undefined {
    let lengthBytes = 0;
    for (const { name, stat } of this.measured.files) {
      const now = dir.stat(name);
      if (!now || !isSameFile(stat, now) || !hasSameBlocks(stat, now)) {
        return undefined;
      }
      lengthBytes += now.lengthBytes;
    }
    return lengthBytes;
  }
}

/** Its writer is known, and with its last blocks full it would not even be warned. */
function isFarFromLimits(task: Task, { files }: Measurement): boolean {
  if (task.state !== 'running' || task.processes.length === 0 || task.hasHoles) {
    return false;
  }
  const { fileLimit, allFilesLimit, warnAt } = task.settings;
  const warningBytes = Math.min(fileLimit, allFilesLimit) * Math.min(warnAt, 1);
  return task.sizeBytes + files.length * BLOCK_BYTES < warningBytes;
}

/** All of its files are in one directory, and none can come without the glance seeing that. */
function showsEveryFile(part: Part, { folders, files, home, overflow }: Measurement): boolean {
  if (folders.length > 1 || overflow || files.some(({ descriptor }) => descriptor)) {
    return false;
  }
  return part.layout.shape === 'files' ? files.length === part.files?.length : isSettled(home);
}

/** XFS allocates ahead of a writer, so the length must be asked too. */
function hasSameBlocks(before: FileStat, now: FileStat): boolean {
  const blocksOf = ({ lengthBytes }: FileStat): number => Math.ceil(lengthBytes / BLOCK_BYTES);
  return now.allocatedBytes === before.allocatedBytes && blocksOf(now) === blocksOf(before);
}
