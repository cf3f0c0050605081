import fs from 'node:fs';
import type { Clock } from '../model/clock.js';

export const systemClock: Clock = {
  wallMs: () => Date.now(),
  monotonicMs(): number {
    const [seconds, nanoseconds] = process.hrtime();
    return seconds * 1000 + nanoseconds / 1e6;
  },
};

export function bootId(): string {
  return fs.readFileSync('/proc/sys/kernel/random/boot_id', 'latin1').trim();
}
