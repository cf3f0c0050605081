/** Several tasks, each under its own limit, can fill a disk between two passes. */
import { diskSpace } from '../../linux/disks.js';
import type { NodeSettings } from '../../model/config.js';
import type { Disk } from '../../model/task.js';
import { timeToWriteMs } from '../../policy/limits.js';
import { describeShortfall, freeInodesFloor, freeSpaceFloor, LAST_RESORT_SHARE } from '../../policy/space.js';

const LEAST_WAIT_MS = 2;

export interface Remedies {
  askForPass(): void;
  /** What running tasks hold on a disk. */
  runningBytes(device: number): number;
  trim(device: number, bytes: number, cause: string): void;
}

export class SpaceWatch {
  /** By device: the free bytes and inodes when a pass was last asked for. */
  private readonly asked = new Map<number, Disk>();

  constructor(
    public disks: Disk[],
    private readonly node: NodeSettings,
    private readonly remedies: Remedies,
  ) {}

  /** Returns how long it is safe not to look, if tasks are writing. */
  check(): number {
    return Math.max(LEAST_WAIT_MS, Math.min(...this.disks.map((disk) => timeToWriteMs(this.headroomBytes(disk)))));
  }

  private headroomBytes(known: Disk): number {
    let disk: Disk;
    try {
      disk = { ...known, ...diskSpace(known.path) };
    } catch {
      return Infinity;
    }
    const { device, freeBytes, freeInodes, totalBytes, totalInodes } = disk;
    const floor = freeSpaceFloor(this.node, disk);
    if (freeBytes >= floor && freeInodes >= freeInodesFloor(this.node, disk)) {
      this.asked.delete(device);
      return floor > 0 ? freeBytes - floor : Infinity;
    }

    const last = this.asked.get(device);
    const hasFallen = (now: number, then: number, total: number): boolean => then - now > total * LAST_RESORT_SHARE;
    if (
      !last ||
      hasFallen(freeBytes, last.freeBytes, totalBytes) ||
      hasFallen(freeInodes, last.freeInodes, totalInodes / 4)
    ) {
      this.asked.set(device, disk);
      this.remedies.askForPass();
    }
    if (freeBytes >= floor / 2) {
      return freeBytes - floor / 2;
    }
    // The pass evicts first, which does less harm. But it may be too slow, and then the disk is full.
    const isOursToFix = freeBytes + this.remedies.runningBytes(device) >= floor;
    const lastResortBytes = Math.min(floor, totalBytes * LAST_RESORT_SHARE);
    if (isOursToFix || freeBytes < lastResortBytes) {
      const cause = describeShortfall({ setting: 'minFreeSpace', disk, actual: freeBytes, limit: floor });
      this.remedies.trim(device, (isOursToFix ? floor : lastResortBytes) - freeBytes, cause);
    }
    return freeBytes / 2;
  }
}
