/** The daemon: passes on a timer, the guard on its thread, history, signals, and the service manager. */
import { loadConfig } from '../config/load.js';
import { Outlets } from '../events/outlets.js';
import { stamp } from '../events/stamp.js';
import { systemClock } from '../linux/clock.js';
import { within } from '../linux/deadline.js';
import { exitAtOnce } from '../linux/exit.js';
import { kernelProblems } from '../linux/kernel.js';
import { fixMallocThresholds, returnFreedMemory } from '../linux/memory.js';
import { notify } from '../linux/notify.js';
import type { Config } from '../model/config.js';
import type { AgentEvent, Report } from '../model/event.js';
import { TaskLogsMonitor } from '../monitor/task-logs-monitor.js';
import { StateWriter } from '../state/writer.js';
import { messageOf } from '../text/errors.js';
import type { Site } from '../web/site.js';
import { Alarm } from './alarm.js';
import { Chores } from './chores.js';
import { tuneCollector } from './collector.js';
import { DaemonLog } from './daemon-log.js';
import { DiskPool } from './disk-pool.js';
import { GuardThread } from './guard-thread.js';
import { HistoryThread } from './history-thread.js';
import { STALLED_AFTER_MS, stallReport } from './stalls.js';

const DELIVER_WITHIN_MS = 500;
const FINISH_WITHIN_MS = 2000;
/** One root whose disk hangs does not keep the agent from saying that it guards the others. */
const OPEN_WITHIN_MS = 2000;
/** A pass that has made no progress for this long is stuck. A hung disk holds one for a sixth of that. */
const STUCK_MS = 60_000;

export class Daemon {
  private readonly log = new DaemonLog();
  private readonly stopping = new AbortController();
  private readonly alarm = new Alarm(this.stopping.signal);
  private readonly history = new HistoryThread((report) => this.report(report));
  private readonly writer: StateWriter;
  private readonly monitor: TaskLogsMonitor;
  private outlets: Outlets | undefined;
  private guard: GuardThread | undefined;
  private site: Site | undefined;
  private isReloadDue = false;
  private isStateStalled = false;
  /** Why it protects nothing, as last said; empty if it said that it is ready. */
  private readiness: string | undefined;
  private progressMs = performance.now();
  private readonly startedAt = new Date().toISOString();
  private passedOn = new Set<string>();
  private readonly chores = new Chores((reason) => {
    if (!this.stopping.signal.aborted) {
      this.report({ type: 'agent.error', reason });
    }
  });

  constructor(
    private config: Config,
    private readonly dryRun: boolean,
  ) {
    this.writer = new StateWriter(config.stateDir);
    this.monitor = new TaskLogsMonitor(config, {
      dryRun,
      writer: this.writer,
      signal: this.stopping.signal,
      workers: new DiskPool((device, isStalled) => this.noteStall(this.monitor.roots.pathOf(device), isStalled)),
      onEvent: (event) => this.publish(event),
      onProgress: () => this.noteProgress(),
      onAlarm: () => this.alarm.ring(),
      startGuard: (host) => {
        this.guard = new GuardThread(host);
        return this.guard;
      },
    });
  }

  async run(): Promise<void> {
    this.obeySignals();
    this.guard?.ended.catch(async (error: unknown) => {
      this.report({ type: 'agent.error', reason: `the guard failed, so the agent stops: ${messageOf(error)}` });
      await this.outlets?.flush(DELIVER_WITHIN_MS);
      notify('STOPPING=1');
      exitAtOnce(1);
    });
    try {
      await within(OPEN_WITHIN_MS, this.monitor.open());
    } catch (error) {
      await this.monitor.close();
      throw error;
    }
    this.log.sayLimits(this.config, this.dryRun || this.config.rehearse);
    await this.serve();
    await this.guard?.caughtUp();
    tuneCollector('long');
    fixMallocThresholds();
    this.openOutlets();
    this.sayReadiness();
    this.keepWatch();

    const working = Promise.all([this.makePasses(), this.keepHistory()]);
    await new Promise((resolve) =>
      this.stopping.signal.aborted ? resolve(undefined) : this.stopping.signal.addEventListener('abort', resolve),
    );
    await this.stop(working);
  }

  private obeySignals(): void {
    for (const signal of ['SIGTERM', 'SIGINT']) {
      process.on(signal, () => this.stopping.abort());
    }
    // Under `ulimit -f`, a notice at the end of a large log is to fail, and not to end the agent.
    process.on('SIGXFSZ', () => undefined);
    process.on('SIGHUP', () => {
      this.isReloadDue = true;
      this.alarm.ring();
    });
  }

  /** Not before the roots are ours: an agent that finds them taken must not deliver the other's waiting alerts. */
  private openOutlets(): Outlets {
    this.outlets ??= new Outlets(this.config, this.writer, (failure) => {
      this.log.say('warn', 'a hook failed', failure);
      this.site?.metrics.onHookFailure(failure.dropped);
    });
    return this.outlets;
  }

  /** Nothing here waits long for a disk. The locks and the port are given up even if a thread never comes back. */
  private async stop(working: Promise<unknown>): Promise<void> {
    notify('STOPPING=1\nEXTEND_TIMEOUT_USEC=10000000');
    this.history.stop();
    this.site?.close();
    await within(FINISH_WITHIN_MS, Promise.all([working, this.guard?.close()]));
    await within(2 * DELIVER_WITHIN_MS, this.monitor.close());
    this.monitor.roots.close();
    await this.outlets?.close(DELIVER_WITHIN_MS);
    this.log.say('info', 'stopped', { droppedLines: this.log.output.dropped + (this.outlets?.droppedLines ?? 0) });
    this.log.output.flush();
    exitAtOnce(0);
  }

  private async makePasses(): Promise<void> {
    do {
      if (this.isReloadDue) {
        this.reload();
      }
      await this.serve();
      const startMs = performance.now();
      await this.chores.attempt('a pass', async () => {
        const pass = await this.monitor.runPass();
        this.progressMs = performance.now();
        this.outlets?.notePressure(pass.pressure.map((unmet) => ({ ...unmet, dryRun: pass.dryRun || undefined })));
        this.site?.onPass(pass, this.progressMs - startMs);
      });
      this.passOnControlEvents();
      returnFreedMemory();
      this.sayReadiness();
    } while (await this.alarm.wait(this.config.timing.interval));
  }

  private async keepHistory(): Promise<void> {
    const alarm = new Alarm(this.stopping.signal);
    do {
      const settings = this.config.history;
      if (!settings) {
        continue;
      }
      await this.chores.attempt('keeping history', async () => {
        // Whether the node is paused, and how the clock has been stepped, is known once a pass has looked.
        await this.monitor.hasObserved;
        const options = {
          nowMs: Date.now(),
          jumps: this.monitor.memory.clockSteps.jumpsByNow(),
          dryRun: this.monitor.isRehearsing(),
        };
        const counts = await this.history.maintain({ settings, options });
        if (!options.dryRun && counts.added + counts.closed + counts.retired > 0) {
          this.log.say('info', 'history', counts);
        }
      });
    } while (await alarm.wait(this.config.timing.interval));
  }

  /** The port may be busy at first, as it is while an agent before this one is dying. */
  private async serve(): Promise<void> {
    const { http } = this.config;
    if (!http || this.site?.address) {
      return;
    }
    await this.chores.attempt('the web page', async () => {
      const { Site } = await import('../web/site.js');
      this.site ??= new Site(this.monitor, this.writer, {
        isLive: () => this.isLive(),
        isReady: () => this.readiness === '',
        dropped: () => ({ log: this.log.output.dropped, journal: this.outlets?.droppedLines ?? 0 }),
      });
      await this.site.listen(http);
      if (this.readiness !== undefined) {
        this.log.say('info', 'listening', { listen: this.site.address });
      }
    });
  }

  /** It never says that it is ready while it protects nothing. */
  private sayReadiness(): void {
    const hasNoRoot = this.config.roots.length > 0 && this.monitor.roots.usable(true).length === 0;
    const [blindness] = kernelProblems();
    const readiness = blindness ?? (hasNoRoot ? 'none of the roots can be used yet' : '');
    if (readiness === this.readiness || this.stopping.signal.aborted) {
      return;
    }
    const isFirst = this.readiness === undefined;
    this.readiness = readiness;
    const fields = { pid: process.pid, listen: this.site?.address || undefined };
    this.log.say(readiness ? 'warn' : 'info', readiness ? 'waiting' : 'ready', {
      ...fields,
      reason: readiness || undefined,
    });
    // To systemd this means "started". A scheduler that is ordered after us may be what creates the roots.
    notify(isFirst && !readiness ? 'READY=1' : `READY=1\nSTATUS=${readiness && `Protecting nothing: ${readiness}`}`);
  }

  private reload(): void {
    this.isReloadDue = false;
    notify(`RELOADING=1\nMONOTONIC_USEC=${Math.floor(systemClock.monotonicMs() * 1000)}`);
    try {
      const loaded = loadConfig(this.config.file);
      const { stateDir, http } = this.config;
      if (JSON.stringify([loaded.stateDir, loaded.http]) !== JSON.stringify([stateDir, http])) {
        this.log.say('warn', 'a change to stateDir or http takes effect at the next start');
      }
      this.config = { ...loaded, stateDir, http };
      this.monitor.reconfigure(this.config);
      this.outlets?.configure(this.config);
      this.log.sayLimits(this.config, this.dryRun || this.config.rehearse);
      this.log.say('info', 'reloaded');
    } catch (error) {
      this.report({
        type: 'agent.error',
        path: this.config.file,
        reason: `the old settings stay, because the new are wrong: ${messageOf(error)}`,
      });
    }
    notify('READY=1');
  }

  private noteProgress(): void {
    if (!this.chores.isFailing('a pass')) {
      this.progressMs = performance.now();
    }
  }

  private isLive(): boolean {
    const isPassing = performance.now() - this.progressMs < this.config.timing.interval + STUCK_MS;
    return isPassing && this.guard?.isTurning() === true;
  }

  /** systemd restarts an agent that stops feeding its watchdog. */
  private keepWatch(): void {
    const everyMs = Math.min(Number(process.env.WATCHDOG_USEC) / 4000 || Infinity, 2500);
    setInterval(() => {
      if (this.isLive()) {
        notify('WATCHDOG=1');
      }
      this.log.sayDropped();
      if (this.writer.busyForMs >= STALLED_AFTER_MS !== this.isStateStalled) {
        this.isStateStalled = !this.isStateStalled;
        this.noteStall(this.config.stateDir, this.isStateStalled);
      }
    }, everyMs).unref();
  }

  /** A pass follows at once, so that `health` knows, and a disk that is back is looked at. */
  private noteStall(path: string, isStalled: boolean): void {
    this.report(stallReport(path, isStalled));
    this.noteProgress();
    this.alarm.ring();
  }

  /** `hold` and `pause` have put their events in the journal themselves. */
  private passOnControlEvents(): void {
    const { events } = this.monitor.inventory.holds.control;
    for (const event of events.filter(({ id, time }) => time >= this.startedAt && !this.passedOn.has(id))) {
      this.log.event(event);
      this.outlets?.alert(event);
      this.site?.onEvent(event);
    }
    this.passedOn = events.length > 0 ? new Set(events.map(({ id }) => id)) : this.passedOn;
  }

  private report(report: Report): void {
    this.publish(stamp(report, Date.now()));
  }

  private publish(event: AgentEvent): void {
    this.openOutlets().send(event);
    if (event.type !== 'task.peak') {
      this.log.event(event);
      this.site?.onEvent(event);
    }
  }
}
