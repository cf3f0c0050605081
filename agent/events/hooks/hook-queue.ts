/** One hook's queue. It delivers in order, tries again, sums up storms, and keeps what is waiting on disk. */
import { createHash, randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

import type { Hook } from '../../model/config.js';
import type { AgentEvent } from '../../model/event.js';
import { parseState, readState, writeState } from '../../state/files.js';
import { count } from '../../text/format.js';
import { type Attempt, deliver } from './deliver.js';

const MAX_QUEUED = 1000;
/** Of one type and job in this time, the first few events go singly and the rest as one. */
const [STORM_MS, STORM_SINGLES] = [60_000, 5];
const [FIRST_RETRY_MS, LONGEST_RETRY_MS, GIVE_UP_MS] = [1000, 300_000, 86_400_000];
const MAX_EXEC_TRIES = 3;

export interface HookFailure {
  /** Its position in `hooks`. Never its URL, which may be a secret. */
  hook: number;
  reason: string;
  dropped: boolean;
}

interface Parcel {
  event: AgentEvent;
  notBeforeMs: number;
  tries: number;
}

export class HookQueue {
  private queue: Parcel[];
  private readonly storms = new Map<string, { endMs: number; seen: number; summary?: Parcel }>();
  private serving: { hook: Hook; position: number; all: Hook[] } | undefined;
  private pausedUntilMs = 0;
  private timer: NodeJS.Timeout | undefined;
  private saving: NodeJS.Immediate | undefined;
  private sending: Promise<void> | undefined;
  private readonly stopping = new AbortController();

  /** The same for a hook that has only moved in the list, or changed its events or its timeout. */
  static identify({ exec, webhook, format }: Hook): string {
    return createHash('sha256')
      .update(JSON.stringify([exec, webhook, format]))
      .digest('hex')
      .slice(0, 12);
  }

  constructor(
    private readonly stateDir: string,
    readonly spool: string,
    private readonly onFailure: (failure: HookFailure) => void,
  ) {
    const saved = parseState(readState(stateDir, spool));
    const events = (Array.isArray(saved) ? saved : []) as (Partial<AgentEvent> | null)[];
    this.queue = events
      .filter((event): event is AgentEvent =>
        [event?.id, event?.time, event?.type, event?.reason].every((field) => typeof field === 'string'),
      )
      .map((event) => ({ event, notBeforeMs: 0, tries: 0 }));
  }

  serve(hook: Hook, position: number, all: Hook[]): this {
    this.serving = { hook, position, all };
    this.proceed();
    return this;
  }

  add(event: AgentEvent): void {
    if (!this.serving?.hook.on.includes(event.type)) {
      return;
    }
    const nowMs = performance.now();
    for (const [key, storm] of this.storms) {
      if (storm.endMs > nowMs && this.storms.size <= MAX_QUEUED) {
        break;
      }
      this.storms.delete(key);
    }
    const key = JSON.stringify([event.type, event.user, event.job]);
    const storm = this.storms.get(key) ?? { endMs: nowMs + STORM_MS, seen: 0 };
    this.storms.set(key, storm);
    if (++storm.seen <= STORM_SINGLES) {
      this.queue.push({ event, notBeforeMs: 0, tries: 0 });
    } else if (storm.summary?.tries === 0) {
      storm.summary.event = summarise(event, storm.summary.event);
    } else {
      this.queue.push((storm.summary = { event: summarise(event), notBeforeMs: storm.endMs, tries: 0 }));
    }
    if (this.queue.length > MAX_QUEUED) {
      this.queue.shift();
      this.fail(`more than ${count(MAX_QUEUED, 'alert')} are waiting`, true);
    }
    this.saveSoon();
    this.proceed();
  }

  /** Sends summaries early. It waits for a retry only if that falls within the time. */
  async drain(withinMs: number): Promise<void> {
    const deadlineMs = performance.now() + withinMs;
    for (const parcel of this.queue) {
      parcel.notBeforeMs = 0;
    }
    this.proceed();
    while (this.queue.length > 0 && Math.max(performance.now(), this.pausedUntilMs) < deadlineMs) {
      await sleep(10);
    }
    this.stop();
    await this.sending;
    this.save();
  }

  stop(): void {
    this.stopping.abort();
    clearTimeout(this.timer);
  }

  private proceed(): void {
    clearTimeout(this.timer);
    if (this.sending || this.stopping.signal.aborted || this.queue.length === 0) {
      return;
    }
    const nowMs = performance.now();
    const parcel = nowMs < this.pausedUntilMs ? undefined : this.queue.find(({ notBeforeMs }) => notBeforeMs <= nowMs);
    if (parcel) {
      this.sending = this.send(parcel).finally(() => {
        this.sending = undefined;
        this.proceed();
      });
      return;
    }
    const nextMs = Math.max(this.pausedUntilMs, Math.min(...this.queue.map(({ notBeforeMs }) => notBeforeMs)));
    this.timer = setTimeout(() => this.proceed(), nextMs - nowMs + 1).unref();
  }

  private async send(parcel: Parcel): Promise<void> {
    if (!this.serving) {
      return;
    }
    const { hook, all } = this.serving;
    parcel.tries++;
    const attempt: Attempt = await deliver(hook, parcel.event, all, this.stopping.signal);
    if (attempt.failure !== undefined && this.stopping.signal.aborted) {
      return;
    }
    const isSpent = hook.exec
      ? parcel.tries >= MAX_EXEC_TRIES
      : Date.now() - Date.parse(parcel.event.time) > GIVE_UP_MS;
    const isOver = attempt.failure === undefined || attempt.final === true || isSpent;
    if (attempt.failure !== undefined) {
      this.fail(attempt.failure, isOver);
    }
    if (isOver) {
      this.queue = this.queue.filter((other) => other !== parcel);
      this.saveSoon();
    } else {
      // With jitter, so that a fleet does not come back at a recovering receiver all at once.
      const backoffMs = Math.min(FIRST_RETRY_MS * 2 ** (parcel.tries - 1), LONGEST_RETRY_MS) * (1 - Math.random() / 4);
      this.pausedUntilMs = performance.now() + Math.min(Math.max(backoffMs, attempt.retryAfterMs ?? 0), GIVE_UP_MS);
    }
  }

  private fail(reason: string, dropped: boolean): void {
    this.onFailure({ hook: this.serving?.position ?? 0, reason, dropped });
  }

  private saveSoon(): void {
    this.saving ??= setImmediate(() => this.save());
  }

  private save(): void {
    clearImmediate(this.saving);
    this.saving = undefined;
    try {
      if (this.queue.length === 0) {
        fs.rmSync(`${this.stateDir}/${this.spool}`, { force: true });
      } else {
        writeState(this.stateDir, this.spool, JSON.stringify(this.queue.map(({ event }) => event)), 0o600);
      }
    } catch {
      // They are still in memory, and will be delivered unless the agent stops first.
    }
  }
}

function summarise(
  { time, type, node, user, job, dryRun, task, reason }: AgentEvent,
  earlier?: AgentEvent,
): AgentEvent {
  const total = (earlier?.count ?? 0) + 1;
  const text = `${count(total, `more ${type} event`)} within a minute. The last${task ? `, of ${task}` : ''}: ${reason}`;
  return { time, type, node, job, user, reason: text, count: total, dryRun, id: earlier?.id ?? randomUUID() };
}
