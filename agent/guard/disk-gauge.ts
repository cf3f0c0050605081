/** Follows one disk's free space between passes, beside what the watched tasks have written to it. */
import type { Space } from '../model/snapshot.js';
import type { Rates } from '../model/task.js';

const RATE_WINDOW_MS = 50;
/** A rate is remembered for about this long, since floods come in bursts, and wait for writeback and for trims. */
const RATE_MEMORY_MS = 3000;
/** Within this long a filesystem has counted what was written, or has compressed it away. */
const COUNTED_WITHIN_MS = 40_000;
/** The free space may fall this long before the look that finds the growth. */
const LOOK_LAG_S = 0.3;

export class DiskGauge {
  /** How far the free space has fallen beyond what the watched tasks have written. */
  unexplainedBytes = 0;
  /** How far the free inodes have fallen. Whoever acts on it sets it back. */
  takenInodes = 0;
  fillBytesPerS = 0;
  steadyBytesPerS = 0;
  private lastBytesPerS = 0;
  /** What tasks have written, less what the free space has fallen by. */
  private balanceBytes = 0;
  private written = { sinceMs: -Infinity, bytes: 0, earlierBytes: 0 };
  private last: Space | undefined;
  private window = { atMs: -Infinity, fallenBytes: 0 };

  /** What tasks have written that the free space does not show yet. btrfs's falls in steps. */
  get unshownBytes(): number {
    return Math.max(0, this.balanceBytes);
  }

  /** By how much a watched task's share of the disk has changed. */
  noteGrowth(bytes: number): void {
    if (bytes < 0) {
      this.balanceBytes -= Math.min(-bytes, this.unshownBytes);
      return;
    }
    this.balanceBytes += bytes;
    this.written.bytes += bytes;
    this.unexplainedBytes -= bytes;
  }

  noteSpace(space: Space, tasks: Rates, nowMs: number): void {
    const { last = space } = this;
    const fallenBytes = Math.max(0, last.freeBytes - space.freeBytes);
    this.last = space;
    this.takenInodes = Math.max(0, this.takenInodes + last.freeInodes - space.freeInodes);
    this.unexplainedBytes = Math.max(this.unexplainedBytes + fallenBytes, -space.totalBytes / 100);
    this.noteRate(fallenBytes, tasks, nowMs);

    if (nowMs - this.written.sinceMs >= COUNTED_WITHIN_MS) {
      this.written = { sinceMs: nowMs, bytes: 0, earlierBytes: this.written.bytes };
    }
    const leastBytes = -Math.max(this.fillBytesPerS * LOOK_LAG_S, this.window.fallenBytes);
    const mostBytes = this.written.bytes + this.written.earlierBytes;
    this.balanceBytes = Math.min(mostBytes, Math.max(leastBytes, this.balanceBytes - fallenBytes));
  }

  private noteRate(fallenBytes: number, tasks: Rates, nowMs: number): void {
    const windowMs = nowMs - this.window.atMs;
    // A step that only shows what tasks wrote earlier says nothing of the rate.
    this.window.fallenBytes += Math.max(0, fallenBytes - this.unshownBytes);
    if (windowMs >= RATE_WINDOW_MS) {
      const remembered = Math.exp(-windowMs / RATE_MEMORY_MS);
      const bytesPerS = (1000 * this.window.fallenBytes) / windowMs;
      const steadyBytesPerS = Math.min(bytesPerS, this.lastBytesPerS);
      this.fillBytesPerS = Math.max(this.fillBytesPerS * remembered, tasks.bytesPerS, bytesPerS);
      this.steadyBytesPerS = Math.max(this.steadyBytesPerS * remembered, tasks.steadyBytesPerS ?? 0, steadyBytesPerS);
      this.lastBytesPerS = bytesPerS;
      this.window = { atMs: nowMs, fallenBytes: 0 };
    }
  }
}
