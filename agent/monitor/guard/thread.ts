/** The daemon's end of the guard's thread. */
import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { createBell, ring } from '../../linux/poll.js';
import type { Report } from '../../model/event.js';
import type { Disk } from '../../model/task.js';
import type { GuardHost, GuardLink, Orders, TaskRef } from './orders.js';

export type ToGuard =
  | { kind: 'configure'; orders: Orders }
  | { kind: 'follow'; tasks: TaskRef[]; disks: Disk[] }
  | { kind: 'trim'; task: TaskRef; device: number; cause: string }
  | { kind: 'stop' };

export type FromGuard =
  | { kind: 'ready' | 'short of space' }
  | { kind: 'report'; report: Report }
  | { kind: 'learned'; record: Parameters<GuardHost['learned']>[0] }
  | { kind: 'trimmed'; freedBytes: number };

export interface ThreadData {
  bell: number;
  /** Counts the guard's turns. */
  pulse: Int32Array;
}

const STOP_MS = 2000;
const STUCK_MS = 10_000;

export class GuardThread implements GuardLink {
  /** Resolves once the guard is on. */
  readonly ready: Promise<void>;
  /** Rejects if the thread ends unasked. */
  readonly ended: Promise<void>;
  private readonly data: ThreadData = { bell: createBell(), pulse: new Int32Array(new SharedArrayBuffer(4)) };
  private readonly worker: Worker;
  private onTrimmed: ((freedBytes: number) => void) | undefined;
  private seen = { turns: 0, atMs: performance.now() };
  private isStopping = false;

  constructor(host: Omit<GuardHost, 'clock'>) {
    // A small young generation keeps both the thread's memory and its collection pauses small.
    const resourceLimits = { maxYoungGenerationSizeMb: 2 };
    this.worker = new Worker(new URL('./worker.js', import.meta.url), { workerData: this.data, resourceLimits });
    this.ended = once(this.worker, 'exit').then(() => {
      if (!this.isStopping) {
        throw new Error('the guard has stopped');
      }
    });
    this.ready = new Promise((resolve) => {
      this.worker.on('message', (message: FromGuard) => {
        if (message.kind === 'report') {
          host.report(message.report);
        } else if (message.kind === 'learned') {
          host.learned(message.record);
        } else if (message.kind === 'trimmed') {
          this.onTrimmed?.(message.freedBytes);
        } else if (message.kind === 'ready') {
          resolve();
        } else {
          host.askForPass?.();
        }
      });
    });
  }

  /** It takes a turn at least once a second. */
  isTurning(): boolean {
    const turns = Atomics.load(this.data.pulse, 0);
    if (turns !== this.seen.turns) {
      this.seen = { turns, atMs: performance.now() };
    }
    return performance.now() - this.seen.atMs < STUCK_MS;
  }

  configure(orders: Orders): void {
    // Hooks may hold secrets, and are none of the guard's business.
    this.send({ kind: 'configure', orders: { ...orders, config: { ...orders.config, hooks: [] } } });
  }

  enforce(tasks: TaskRef[], disks: Disk[]): Promise<Map<string, number>> {
    this.send({ kind: 'follow', tasks, disks });
    return Promise.resolve(new Map<string, number>());
  }

  trimForSpace(task: TaskRef, device: number, cause: string): Promise<number> {
    this.send({ kind: 'trim', task, device, cause });
    return new Promise((resolve) => (this.onTrimmed = resolve));
  }

  async close(): Promise<void> {
    this.isStopping = true;
    this.send({ kind: 'stop' });
    await Promise.race([this.ended.catch(() => undefined), setTimeout(STOP_MS, undefined, { ref: false })]);
  }

  private send(message: ToGuard): void {
    this.worker.postMessage(message);
    ring(this.data.bell);
  }
}
