/** Where every event goes, whichever command produced it: the journal and the hooks. */
import type { Config } from '../model/config.js';
import type { AgentEvent } from '../model/event.js';
import { Courier, type HookFailure } from './hooks/courier.js';
import { JournalWriter } from './journal.js';
import { createLogger } from './log.js';
import { stamp } from './stamp.js';

export class Outlets {
  readonly journal: JournalWriter;
  private readonly logger;
  private couriers: Courier[] = [];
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
    const earlier = this.couriers;
    this.couriers = config.hooks.map((hook, position) => {
      const twins = config.hooks
        .slice(0, position)
        .filter((other) => Courier.identify(other) === Courier.identify(hook));
      const spool = `alerts-${Courier.identify(hook)}-${twins.length}.json`;
      const courier =
        earlier.find((one) => one.spool === spool) ??
        new Courier(config.stateDir, spool, (failure) => this.fail(failure));
      return courier.serve(hook, position, config.hooks);
    });
    for (const courier of earlier) if (!this.couriers.includes(courier)) courier.stop();
  }

  send(event: AgentEvent): void {
    this.logger.info(event);
    for (const courier of this.couriers) courier.add(event);
  }

  /** A lost alert goes in the journal, at most once a minute for each hook. No hook hears of it: that could loop. */
  private fail(failure: HookFailure): void {
    this.onFailure(failure);
    if (!failure.dropped || performance.now() < (this.quietUntilMs.get(failure.hook) ?? 0)) return;
    this.quietUntilMs.set(failure.hook, performance.now() + 60_000);
    const reason = `an alert for hooks[${failure.hook}] is lost: ${failure.reason}`;
    this.logger.info(stamp({ type: 'agent.error', setting: 'hooks', reason }, Date.now()));
  }

  /** Tries what is waiting, for at most `withinMs`. The rest is kept for the next run. */
  async close(withinMs: number): Promise<void> {
    this.journal.flush();
    await Promise.all(this.couriers.map((courier) => courier.drain(withinMs)));
    this.journal.flush();
  }
}
