/** Plans the remedies for one shortage, and keeps count of what each would free. */
import type { Action } from '../model/action.js';
import type { NodeSettings } from '../model/config.js';
import type { Snapshot } from '../model/snapshot.js';
import { type EndedTask, hasEnded, type Task } from '../model/task.js';
import { evictionOrder } from './eviction-order.js';
import { isEvictable } from './lifetime.js';
import { causeOfLoss, causeOfTrim, type Shortage, usageOn } from './shortage.js';
import { bytesOf, TRIM_SLACK_BYTES } from './sizes.js';

export type Stage =
  'ended surplus' | 'running excess' | 'finished' | 'running surplus' | 'held' | 'ended rotations' | 'kill';

export interface Remedy {
  readonly stage: Stage;
  readonly action: Action;
  /** The bytes or inodes that it is expected to free. */
  readonly gain: number;
}

const ORDERS = { oldest: 'the oldest go first', largest: 'the largest go first', fair: 'its user holds the most' };

export class Ledger {
  readonly remedies: Remedy[] = [];
  freed = 0;
  private readonly taken = new Map<Task, number>();
  private readonly rotationsTaken = new Map<Task, number>();
  private all: Task[] | undefined;

  constructor(
    readonly snapshot: Snapshot,
    private readonly node: NodeSettings,
    readonly shortage: Shortage,
    readonly isSpent: (task: Task, kind: Action['kind']) => boolean,
  ) {}

  /** What a task would still take of what is short, after the remedies so far. */
  weight(task: Task): number {
    const { disk, setting } = this.shortage;
    const usage = disk && usageOn(task, disk);
    const onDisk = (setting === 'minFreeInodes' ? usage?.inodes : usage?.bytes) ?? 0;
    return (disk ? onDisk : bytesOf(task)) - (this.taken.get(task) ?? 0);
  }

  everyTask(): Task[] {
    this.all ??= [...this.snapshot.tasks, ...this.snapshot.resting.tasks()];
    return this.all;
  }

  isEvictable(task: Task): task is EndedTask {
    return isEvictable(task, this.node, this.snapshot.nowMs);
  }

  /** The largest first: a task's surplus, and then, in the stages that allow it, as much of its rotations as is still wanted. */
  trimEach(stage: Stage, tasks: readonly Task[], wanted: () => number, wantedOfRotations = wanted): void {
    const { disk, setting } = this.shortage;
    if (!disk || setting === 'minFreeInodes') {
      return;
    }
    const cause = causeOfTrim(this.shortage);
    const candidates = tasks
      .filter((task) => !this.isSpent(task, 'trim'))
      .sort((a, b) => this.weight(b) - this.weight(a));
    const plan = (task: Task, gain: number, rotationBytes: number): void => {
      const goal = { device: disk.device, rotationBytes, halves: stage === 'running surplus' };
      this.add(stage, { kind: 'trim', task, cause, goal, despiteHold: stage !== 'ended surplus' }, gain);
    };
    const dropRotations = (task: Task): void => {
      const taken = this.rotationsTaken.get(task) ?? 0;
      const bytes = Math.min(wantedOfRotations(), (usageOn(task, disk)?.rotationBytes ?? 0) - taken);
      if (bytes > 0) {
        this.rotationsTaken.set(task, taken + bytes);
        plan(task, bytes, bytes);
      }
    };
    for (const task of candidates) {
      const surplus = this.taken.has(task) ? 0 : this.surplusOf(task, stage);
      if (surplus > 0 && wanted() > 0) {
        plan(task, surplus, 0);
      }
      if ((stage === 'running excess' || stage === 'ended rotations') && this.weight(task) > task.settings.retainSize) {
        dropRotations(task);
      }
    }
    for (const task of stage === 'running surplus' ? candidates : []) {
      dropRotations(task);
    }
  }

  /** Without waiting for `finishedAfter`. Such a task is not sealed: it may yet be started again. */
  cutEach(stage: Stage, tasks: readonly Task[], isShort: () => boolean): void {
    const surplus = (task: Task): number => task.usage.reduce((sum, { surplusBytes }) => sum + surplusBytes, 0);
    const candidates = tasks.filter(hasEnded).filter((task) => task.needsCut && !task.problem && surplus(task) > 0);
    for (const task of candidates.sort((a, b) => surplus(b) - surplus(a))) {
      if (!this.isSpent(task, 'truncate') && isShort()) {
        const cause = causeOfTrim(this.shortage);
        this.add(
          stage,
          { kind: 'truncate', task, keep: 'tail', thenSeal: false, cause, despiteHold: stage === 'held' },
          surplus(task),
        );
      }
    }
  }

  /** First those with more than `bulkyBytes` that no cut could drop; last those that may come back, or that have a reader. */
  evictEach(stage: 'finished' | 'held', bulkyBytes: number, isShort: () => boolean): void {
    const { disk, setting } = this.shortage;
    if (disk?.gainsNothing || !isShort()) {
      return;
    }
    const candidates = this.everyTask()
      .filter((task) => this.isEvictable(task))
      .filter((task) => Boolean(task.held) === (stage === 'held') && !this.isSpent(task, 'remove'));
    const isBulky = (task: Task): boolean =>
      (setting === 'minFreeInodes' ? this.weight(task) : task.bulkBytes) > bulkyBytes;
    const rankOf = (task: EndedTask): number =>
      isBulky(task) ? 0 : 1 + Number(task.canComeBack) + 2 * Number(task.hasReader === true);
    const ranking = {
      evict: this.node.evict,
      weight: (task: Task): number => this.weight(task),
      all: () => this.everyTask(),
    };
    for (let rank = 0; rank <= 4; rank++) {
      for (const task of evictionOrder(
        candidates.filter((one) => rankOf(one) === rank),
        ranking,
      )) {
        const why = rank === 0 ? 'it holds far more than the tails of its logs' : `${ORDERS[this.node.evict]} (evict)`;
        const cause = causeOfLoss(this.shortage, stage === 'held' ? 'nothing but held logs was left' : why);
        const ifRead = task.hasReader || rank === 0 ? 'empty' : 'spare';
        this.add(
          stage,
          {
            kind: 'remove',
            task,
            cause,
            despiteHold: stage === 'held',
            ifRead: setting === 'minFreeSpace' ? ifRead : 'remove',
          },
          this.weight(task),
        );
        if (!isShort()) {
          return;
        }
      }
    }
  }

  /** A log that is to keep all of its bytes has no surplus. As the last thing that a running task can give, it gives half. */
  private surplusOf(task: Task, stage: Stage): number {
    const usage = this.shortage.disk && usageOn(task, this.shortage.disk);
    const halves = stage === 'running surplus' && task.settings.retainSize === Infinity;
    const half = Math.floor(Math.min(task.largestLogBytes, usage?.bytes ?? 0) / 2);
    return halves && half > TRIM_SLACK_BYTES ? half : (usage?.surplusBytes ?? 0);
  }

  private add(stage: Stage, action: Action, gain: number): void {
    this.remedies.push({ stage, action, gain });
    this.taken.set(action.task, (this.taken.get(action.task) ?? 0) + gain);
    this.freed += gain;
  }
}
