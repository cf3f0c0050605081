/** The way to a log disk, which may hang at any call. Nothing that holds the inventory touches one itself. */
import { setImmediate } from 'node:timers/promises';
import { forgetMounts } from '../linux/mounts.js';
import type { Clock } from '../model/clock.js';
import { Context, type Setup } from '../tasks/context.js';

/** A piece of work whose input and output are plain data, so that it can run on any thread. */
export interface Job<Input, Output> {
  readonly name: string;
  run(context: Context, input: Input): Output;
}

export interface Lane {
  /** The disks that the job may touch. A root whose disk is not known has a negative number of its own. */
  readonly devices: readonly number[];
  /** A disk is filling, or someone waits: it goes first, and is tried even on a disk that is stalled. */
  readonly isUrgent?: boolean;
}

export interface Workers {
  /** How many jobs of one disk are worth having under way. Looking needs a core, and acting mostly waits for the disk. */
  readonly width: { readonly looking: number; readonly acting: number };
  /** By device: the wall time since which it has not answered. */
  readonly stalled: ReadonlyMap<number, number>;
  configure(setup: Setup): void;
  /** Settles when the job ends, however late. Undefined if it was not started, because its disk is stalled. */
  run<Input, Output>(job: Job<Input, Output>, input: Input, lane: Lane): Promise<Output | undefined>;
  /** Undefined as soon as one of the disks is stalled. */
  unlessStalled<Result>(work: Promise<Result>, devices: readonly number[]): Promise<Result | undefined>;
  close(): void;
}

export function defineJob<Input, Output>(
  name: string,
  run: (context: Context, input: Input) => Output,
): Job<Input, Output> {
  return {
    name,
    run(context, input) {
      context.holdRoots();
      context.processes.beginRound();
      context.controls.current();
      return run(context, input);
    },
  };
}

/** Runs a job, and waits for it as long as its disks answer. */
export function ask<Input, Output>(
  workers: Workers,
  job: Job<Input, Output>,
  input: Input,
  lane: Lane,
): Promise<Output | undefined> {
  return workers.unlessStalled(workers.run(job, input, lane), lane.devices);
}

/** Works through `items` with so many under way at a time. Each is taken only when its turn comes. */
export async function inParallel<Item>(
  items: Iterator<Item>,
  width: number,
  work: (item: Item) => Promise<void>,
): Promise<void> {
  const takeTurns = async (): Promise<void> => {
    for (let next = items.next(); !next.done; next = items.next()) {
      await work(next.value);
    }
  };
  await Promise.all(Array.from({ length: width }, takeTurns));
}

/** Jobs on the caller's own thread, for reports and the library. A hung disk then holds the caller. */
export class InlineWorkers implements Workers {
  readonly width = { looking: 1, acting: 1 };
  readonly stalled = new Map<number, number>();
  private context: Context | undefined;

  constructor(private readonly clock: Clock) {}

  configure(setup: Setup): void {
    forgetMounts();
    this.context?.update(setup);
    this.context ??= new Context(setup, this.clock);
  }

  async run<Input, Output>(job: Job<Input, Output>, input: Input): Promise<Output | undefined> {
    await setImmediate();
    return this.context && job.run(this.context, input);
  }

  unlessStalled<Result>(work: Promise<Result>): Promise<Result> {
    return work;
  }

  close(): void {
    this.context?.close();
    this.context = undefined;
  }
}
