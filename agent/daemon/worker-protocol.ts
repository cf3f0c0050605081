/** What passes between the pool and a disk worker. */
import type { Setup } from '../tasks/context.js';

export interface ToWorker {
  /** Only when it has changed. */
  readonly setup?: Setup;
  /** Of a job. With none, the worker ends. */
  readonly name?: string;
  readonly input?: unknown;
  readonly isUrgent: boolean;
}

export type FromWorker = { kind: 'ready' } | { kind: 'done'; output: unknown } | { kind: 'failed'; reason: string };

/** Positions in the memory that they share, which can be read while the worker is blocked. */
export const SIGN = { calls: 0, descriptor: 1, calledOff: 2 };
