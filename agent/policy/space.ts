import type { Amount, NodeSettings } from '../model/config.js';
import type { Disk, Snapshot, Task } from '../model/task.js';
import { count, formatBytes } from '../text/format.js';

/** What is kept free when other data has put a floor out of reach. */
export const LAST_RESORT_SHARE = 0.01;

/** A node-wide limit or a disk's floor that is not met. */
export interface Shortfall {
  setting: 'cumulativeLimit' | 'minFreeSpace' | 'minFreeInodes';
  /** Undefined for the node as a whole. */
  disk?: Disk;
  /** Bytes or inodes: what is used, or free; what the setting asks for; and how much to remove. */
  actual: number;
  limit: number;
  toFree: number;
  /** Removing every log would not meet it. */
  outOfReach: boolean;
}

function amountOf(amount: Amount, total: number): number {
  return typeof amount === 'number' ? amount : Math.floor(amount.share * total);
}

/** YARN gives up on a disk at 10% free, so we act before it does. */
export function freeSpaceFloor(node: NodeSettings, disk: Disk): number {
  return amountOf(node.minFreeSpace ?? { share: disk.hasYarn ? 0.12 : 0.05 }, disk.totalBytes);
}

/** Some filesystems make inodes as they need them, and report none. */
export function freeInodesFloor(node: NodeSettings, disk: Disk): number {
  return disk.totalInodes === 0 ? 0 : amountOf(node.minFreeInodes, disk.totalInodes);
}

export function cumulativeLimit(node: NodeSettings, disks: Disk[]): number {
  const totalBytes = disks.reduce((sum, disk) => sum + disk.totalBytes, 0);
  return amountOf(node.cumulativeLimit, totalBytes);
}

/** How much a task takes of what a shortfall is short of. With no shortfall: its bytes on all disks. */
export function weightOf(task: Task, { setting, disk }: Partial<Shortfall> = {}): number {
  let weight = 0;
  if (task.state === 'gone') {
    return weight;
  }
  if (!disk) {
    return task.allocatedBytes;
  }
  for (const part of task.parts) {
    if (part.device === disk.device) {
      weight += setting === 'minFreeInodes' ? part.inodes : part.allocatedBytes;
    }
  }
  return weight;
}

export function totalWeight(tasks: Task[], of: Partial<Shortfall> = {}): number {
  let total = 0;
  for (const task of tasks) {
    total += weightOf(task, of);
  }
  return total;
}

/** Floors first: what goes for a floor also counts toward the node's limit. */
export function shortfalls({ tasks, disks }: Snapshot, node: NodeSettings): Shortfall[] {
  const found: Shortfall[] = [];
  for (const disk of disks) {
    for (const [setting, actual, limit, total] of [
      ['minFreeSpace', disk.freeBytes, freeSpaceFloor(node, disk), disk.totalBytes],
      ['minFreeInodes', disk.freeInodes, freeInodesFloor(node, disk), disk.totalInodes],
    ] as const) {
      if (actual >= limit) {
        continue;
      }
      const parents = setting === 'minFreeInodes' ? (disk.parents ?? 0) : 0;
      const outOfReach = actual + parents + totalWeight(tasks, { setting, disk }) < limit;
      const target = outOfReach ? Math.min(limit, Math.ceil(total * LAST_RESORT_SHARE)) : limit;
      found.push({ setting, disk, actual, limit, toFree: Math.max(0, target - actual), outOfReach });
    }
  }
  const actual = totalWeight(tasks);
  const limit = cumulativeLimit(node, disks);
  if (actual > limit) {
    found.push({ setting: 'cumulativeLimit', actual, limit, toFree: actual - limit, outOfReach: false });
  }
  return found;
}

export function describeShortfall({ setting, disk, actual, limit }: Omit<Shortfall, 'toFree' | 'outOfReach'>): string {
  if (!disk) {
    return `logs take ${formatBytes(actual)}, over the ${setting} of ${formatBytes(limit)}`;
  }
  const format = setting === 'minFreeInodes' ? (inodes: number): string => count(inodes, 'inode') : formatBytes;
  return `the disk of ${disk.path} has ${format(actual)} free, under the ${setting} of ${format(limit)}`;
}
