/** The node-wide limit and each disk's floors, and how they are described when they are not met. */
import type { Cause } from '../model/action.js';
import type { Amount, NodeSettings } from '../model/config.js';
import type { Disk, Snapshot } from '../model/snapshot.js';
import type { Task, Usage } from '../model/task.js';
import { count, formatBytes } from '../text/format.js';

/** What is kept free when other data has put a floor out of reach. Under it, a disk cannot take logs. */
export const LAST_RESORT_SHARE = 0.01;

export interface Shortage {
  readonly setting: 'cumulativeLimit' | 'minFreeSpace' | 'minFreeInodes';
  /** Undefined for the node as a whole. */
  readonly disk?: Disk;
  /** Bytes or inodes: what is used, or free; and what the setting asks for. */
  readonly actual: number;
  readonly limit: number;
  /** Removing every log would not meet it. */
  readonly outOfReach: boolean;
}

/** YARN gives up on a disk at 10% free, so we act before it does. */
export function freeSpaceFloor(node: NodeSettings, disk: Disk): number {
  return amountOf(node.minFreeSpace ?? { share: disk.hasYarn ? 0.12 : 0.05 }, disk.totalBytes);
}

/** Some filesystems make inodes as they need them, and report none. */
export function freeInodesFloor(node: NodeSettings, disk: Disk): number {
  return disk.totalInodes === 0 ? 0 : amountOf(node.minFreeInodes, disk.totalInodes);
}

export function cumulativeLimit(node: NodeSettings, disks: readonly Disk[]): number {
  const totalBytes = disks.reduce((sum, disk) => sum + disk.totalBytes, 0);
  return disks.length === 0 ? Infinity : amountOf(node.cumulativeLimit, totalBytes);
}

export function isFull({ freeBytes, totalBytes, freeInodes, totalInodes }: Disk): boolean {
  return freeBytes < totalBytes * LAST_RESORT_SHARE || freeInodes < totalInodes * LAST_RESORT_SHARE;
}

export function usageOn({ usage }: Pick<Task, 'usage'>, { device }: Pick<Disk, 'device'>): Usage | undefined {
  return usage.find((one) => one.device === device);
}

/** What all logs take of one disk. */
export function logsOn({ tasks, resting }: Snapshot, disk: Disk): { bytes: number; inodes: number } {
  let { bytes, inodes } = resting.usageOn(disk.device);
  for (const task of tasks) {
    const usage = usageOn(task, disk);
    bytes += usage?.bytes ?? 0;
    inodes += usage?.inodes ?? 0;
  }
  return { bytes, inodes };
}

export function logBytes(snapshot: Snapshot): number {
  return snapshot.disks.reduce((sum, disk) => sum + logsOn(snapshot, disk).bytes, 0);
}

/** Each floor of a disk, met or not. */
export function floorsOf(snapshot: Snapshot, node: NodeSettings, disk: Disk): Shortage[] {
  const logs = logsOn(snapshot, disk);
  const bytes = freeSpaceFloor(node, disk);
  const inodes = freeInodesFloor(node, disk);
  return [
    {
      setting: 'minFreeSpace',
      disk,
      actual: disk.freeBytes,
      limit: bytes,
      outOfReach: disk.freeBytes + logs.bytes < bytes,
    },
    {
      setting: 'minFreeInodes',
      disk,
      actual: disk.freeInodes,
      limit: inodes,
      outOfReach: disk.freeInodes + logs.inodes + (disk.parents ?? 0) < inodes,
    },
  ];
}

/** Those that are not met now. */
export function shortages(snapshot: Snapshot, node: NodeSettings): Shortage[] {
  const floors = snapshot.disks.flatMap((disk) => floorsOf(snapshot, node, disk));
  const unmet = floors.filter(({ actual, limit }) => actual < limit);
  const actual = logBytes(snapshot);
  const limit = cumulativeLimit(node, snapshot.disks);
  return actual > limit ? [...unmet, { setting: 'cumulativeLimit', actual, limit, outOfReach: false }] : unmet;
}

export function describeShortage({ setting, disk, actual, limit }: Omit<Shortage, 'outOfReach'>): string {
  if (!disk) {
    return `logs take ${formatBytes(actual)}, over the ${setting} of ${formatBytes(limit)}`;
  }
  const format = setting === 'minFreeInodes' ? (inodes: number): string => count(inodes, 'inode') : formatBytes;
  const free = `the disk of ${disk.path} has ${format(actual)} free`;
  if (actual < limit) {
    return `${free}, under the ${setting} of ${format(limit)}`;
  }
  return `${free}, and at ${formatBytes(disk.fillBytesPerS ?? 0)} a second is about to go under the ${setting} of ${format(limit)}`;
}

export function causeOfTrim(shortage: Shortage): Cause {
  return { setting: shortage.setting, reason: describeShortage(shortage) };
}

/** An eviction or a kill goes by the rate that has lasted, so that is the one to give. */
export function causeOfLoss(shortage: Shortage, why: string): Cause {
  const disk = shortage.disk && { ...shortage.disk, fillBytesPerS: shortage.disk.steadyBytesPerS };
  return { setting: shortage.setting, reason: `${describeShortage({ ...shortage, disk })}, and ${why}` };
}

function amountOf(amount: Amount, total: number): number {
  return typeof amount === 'number' ? amount : Math.floor(amount.share * total);
}
