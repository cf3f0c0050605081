/** Where every event goes, whichever command produced it: the journal and the hooks. */
import type { Config } from '../model/config.js';
import type { AgentEvent } from '../model/event.js';
import { Courier, type HookFailure } from './hooks/courier.js';
import { JournalWriter } from './journal.js';
import { createLogger } from './log.js';

export class Outlets {
  readonly journal: JournalWriter;
  private readonly logger;
  private couriers: Courier[] = [];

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
      const courier = earlier.find((one) => one.spool === spool) ?? new Courier(config.stateDir, spool, this.onFailure);
      return courier.serve(hook, position, config.hooks);
    });
    for (const courier of earlier) if (!this.couriers.includes(courier)) courier.stop();
  }

  send(event: AgentEvent): void {
    this.logger.info(event);
    for (const courier of this.couriers) courier.add(event);
  }

  /** Tries what is waiting, for at most `withinMs`. The rest is kept for the next run. */
  async close(withinMs: number): Promise<void> {
    this.journal.flush();
    await Promise.all(this.couriers.map((courier) => courier.drain(withinMs)));
  }
}
