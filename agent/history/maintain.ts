/** The archive's share of a pass: retire, close and join what is due, and take finished jobs from `incoming`. */
import type { Dir } from '../linux/dir.js';
import { Closer, using } from '../linux/file.js';
import { tryLock } from '../linux/lock.js';
import { Pace } from '../linux/pace.js';
import type { Reporter } from '../model/event.js';
import type { HistorySettings } from '../model/history-settings.js';
import type { Jump } from '../policy/clock-jumps.js';
import { messageOf } from '../text/errors.js';
import { createArchive, openArchive, stampFormat } from './archive.js';
import { Intake } from './intake.js';
import { currentDate, listDays } from './layout.js';
import { finishRetiring, isDue, retireDay } from './retire.js';
import { FolderHandle, findGroups, type Group, type Left } from './sources.js';
import { Writer } from './writer.js';

/** Hadoop 2's intermediate directory has a subdirectory for each user. Its own dated trees are deeper, and stay. */
const INCOMING_DEPTH = 1;
const MAX_REPORTS_PER_TURN = 20;

export interface MaintainOptions {
  nowMs: number;
  /** The wall clock's steps forward, which must retire nothing early. */
  jumps?: Jump[];
  dryRun?: boolean;
  report: Reporter;
  signal?: AbortSignal;
}

export interface HistoryCounts {
  /** Jobs. */
  added: number;
  /** Subdirectories. A dry run counts only those that are due already. */
  closed: number;
  /** Days. */
  retired: number;
  /** Files left in `incoming`. */
  skipped: number;
}

/** What a turn tells the next, so that a lasting problem is reported once, and costs little after that. */
interface Memory {
  problems: Set<string>;
  /** Jobs' files that the archive will not take as they are. */
  refused: Map<string, string>;
}

const memories = new WeakMap<HistorySettings, Memory>();

/**
 * Reports failures instead of throwing, and returns early if `signal` is aborted or another process holds the archive.
 * Pass the same `settings` object each time: it is what one turn's memory is kept under.
 */
export async function maintainHistory(settings: HistorySettings, options: MaintainOptions): Promise<HistoryCounts> {
  const turn = new Turn(settings, options, memories.get(settings));
  const closer = new Closer();
  try {
    await turn.attempt('cannot maintain the history archive', () => turn.run(closer));
  } finally {
    closer.close();
  }
  memories.set(settings, turn.memory);
  return turn.counts;
}

class Turn {
  readonly counts: HistoryCounts = { added: 0, closed: 0, retired: 0, skipped: 0 };
  memory: Memory = { problems: new Set(), refused: new Map() };
  private readonly pace: Pace;

  constructor(
    private readonly settings: HistorySettings,
    private readonly options: MaintainOptions,
    private readonly earlier: Memory | undefined,
  ) {
    this.pace = new Pace(options.signal);
  }

  async run(closer: Closer): Promise<void> {
    const { settings, counts } = this;
    const { nowMs, dryRun } = this.options;
    const done = closer.add(dryRun ? openArchive(settings.done) : createArchive(settings.done));
    if (done && !dryRun && !tryLock(done)) {
      this.memory = this.earlier ?? this.memory;
      return;
    }
    // First, because it makes the room that the rest needs on a full disk.
    if (done) {
      await this.retire(done);
    }
    if (done && !dryRun) {
      stampFormat(done);
    }
    const writer = done && closer.add(new Writer(done, settings, nowMs, this.pace));
    const listing = { pace: this.pace, done: done?.self(), leave: this.leave.bind(this) };
    const today = writer?.today ?? currentDate([], nowMs);
    const intake = closer.add(new Intake(done, dryRun ? undefined : writer, today, { ...listing, nowMs }));
    try {
      if (dryRun) {
        counts.closed =
          writer?.overdue().filter(({ day }) => !isDue(day, settings.retainFor, nowMs, this.options.jumps)).length ?? 0;
      } else {
        await this.attempt('cannot close a history subdirectory', async () => writer?.settle());
      }
      const groups = await findGroups({ root: settings.incoming, depth: INCOMING_DEPTH }, listing);
      await intake.take(groups.filter((group) => !this.isStillRefused(group)));
    } finally {
      counts.added = intake.added;
      counts.closed += writer?.closed ?? 0;
    }
  }

  async attempt(what: string, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (!this.options.signal?.aborted) {
        this.complain(this.settings.done, `${what}: ${messageOf(error)}`);
      }
    }
  }

  private async retire(done: Dir): Promise<void> {
    const { nowMs, dryRun } = this.options;
    for (const day of listDays(done)) {
      const due = isDue(day, this.settings.retainFor, nowMs, this.options.jumps);
      await this.attempt(`cannot retire the history of ${day.date}`, async () => {
        await this.pace.step();
        if (!dryRun) {
          await (due ? retireDay : finishRetiring)(done, day, this.pace);
        }
        if (due) {
          this.counts.retired++;
        }
      });
    }
  }

  private leave({ kind, path, reason, files }: Left, group?: Group): void {
    this.counts.skipped += files;
    if (kind === 'conflict' || kind === 'failed') {
      this.complain(path, `cannot archive job history: ${reason}`);
    }
    if (group && (kind === 'conflict' || kind === 'unrecognised')) {
      this.memory.refused.set(idOf(group), stateOf(group));
    }
  }

  private isStillRefused(group: Group): boolean {
    const state = this.earlier?.refused.size ? this.earlier.refused.get(idOf(group)) : undefined;
    if (state === undefined || state !== stateOf(group)) {
      return false;
    }
    this.memory.refused.set(idOf(group), state);
    this.counts.skipped += group.names.length;
    return true;
  }

  private complain(path: string, reason: string): void {
    const problem = `${path}\0${reason}`;
    if (this.memory.problems.size >= MAX_REPORTS_PER_TURN) {
      return;
    }
    this.memory.problems.add(problem);
    if (this.earlier?.problems.has(problem)) {
      return;
    }
    this.options.report({
      type: 'agent.error',
      setting: 'history',
      path,
      reason,
      ...(this.options.dryRun && { dryRun: true }),
    });
  }
}

function idOf({ folder, key }: Group): string {
  return `${folder.relative}/${key}`;
}

/** Changes when any of the files does. */
function stateOf({ folder, names }: Group): string {
  try {
    const states = using(new FolderHandle(), (handle) =>
      names.map((name) => `${name}/${handle.open(folder).stat(name)?.ctimeMs ?? ''}`),
    );
    return String(states);
  } catch (error) {
    return messageOf(error);
  }
}
