/** Where every event goes, whichever command produced it: the journal and the hooks. */
import type { Config } from '../model/config.js';
import type { AgentEvent } from '../model/event.js';
import { type HookFailure, HookQueue } from './hooks/hook-queue.js';
import { JournalWriter } from './journal.js';
import { createLogger } from './log.js';
import { stamp } from './stamp.js';

export class Outlets {
  readonly journal: JournalWriter;
  private readonly logger;
  private queues: HookQueue[] = [];
  private readonly quietUntilMs = new Map<number, number>();

  constructor(
    config: Config,
    private readonly onFailure: (failure: HookFailure) => void,
  ) {
    this.journal = new JournalWriter(config.stateDir);
    this.logger = createLogger(this.journal);
    this.configure(config);
  }

  /** A hook that stays keeps its queue. */
  configure(config: Config): void {
    const earlier = this.queues;
    this.queues = config.hooks.map((hook, position) => {
      const twins = config.hooks
        .slice(0, position)
        .filter((other) => HookQueue.identify(other) === HookQueue.identify(hook));
      const spool = `alerts-${HookQueue.identify(hook)}-${twins.length}.json`;
      const queue =
        earlier.find((one) => one.spool === spool) ??
        new HookQueue(config.stateDir, spool, (failure) => this.fail(failure));
      return queue.serve(hook, position, config.hooks);
    });
    for (const queue of earlier) {
      if (!this.queues.includes(queue)) {
        queue.stop();
      }
    }
  }

  send(event: AgentEvent): void {
    this.logger.info(event);
    for (const queue of this.queues) {
      queue.add(event);
    }
  }

  /** A lost alert goes in the journal, at most once a minute for each hook. No hook hears of it: that could loop. */
  private fail(failure: HookFailure): void {
    this.onFailure(failure);
    if (!failure.dropped || performance.now() < (this.quietUntilMs.get(failure.hook) ?? 0)) {
      return;
    }
    this.quietUntilMs.set(failure.hook, performance.now() + 60_000);
    const reason = `an alert for hooks[${failure.hook}] is lost: ${failure.reason}`;
    this.logger.info(stamp({ type: 'agent.error', setting: 'hooks', reason }, Date.now()));
  }

  /** Tries what is waiting, for at most `withinMs`. The rest is kept for the next run. */
  async close(withinMs: number): Promise<void> {
    this.journal.flush();
    await Promise.all(this.queues.map((queue) => queue.drain(withinMs)));
    this.journal.flush();
  }
}
