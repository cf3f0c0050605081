import type { EndedTask, Task } from './task.js';

export interface Space {
  /** Used plus free, as `df` counts: the blocks reserved for root are in neither. */
  readonly totalBytes: number;
  readonly freeBytes: number;
  readonly totalInodes: number;
  readonly freeInodes: number;
}

/** A filesystem that holds logs. */
export interface Disk extends Space {
  /** Of the filesystem as a whole. On btrfs and overlayfs, files show other numbers. */
  readonly device: number;
  /** A root on it. */
  readonly path: string;
  readonly hasYarn: boolean;
  /** The directories that hold tasks, each of which frees an inode when it is emptied. */
  readonly parents?: number;
  /** How fast it has lately been filling. */
  readonly fillBytesPerS?: number;
  /** The same, without single steps. XFS allocates as much as a file's size ahead, at once. */
  readonly steadyBytesPerS?: number;
  /** The most that its tasks can add in the next few seconds, since each is killed at its limit. */
  readonly mostComingBytes?: number;
  /** What tasks have written that `freeBytes` does not show yet. btrfs's falls in steps. */
  readonly unshownBytes?: number;
  /** The last eviction gave it no space, as when a snapshot holds the blocks. */
  readonly gainsNothing?: boolean;
}

/** The finished tasks that need nothing done. There may be a million, so they are summed, and listed only on demand. */
export interface Resting {
  usageOn(device: number): { readonly bytes: number; readonly inodes: number };
  tasks(): Iterable<EndedTask>;
}

/** The node at one moment: all that a step decides from. */
export interface Snapshot {
  readonly nowMs: number;
  /** Every task but the resting ones. */
  readonly tasks: readonly Task[];
  readonly resting: Resting;
  readonly disks: readonly Disk[];
}
