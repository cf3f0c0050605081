/** All that one run of the agent leaves for the next: task records, steps of the clock, and how the last pass ended. */
import fs from 'node:fs/promises';
import { bootId } from '../linux/clock.js';
import { within } from '../linux/deadline.js';
import type { Clock } from '../model/clock.js';
import { ClockSteps } from './clock.js';
import { LAST_PASS_FILE, type PassOutcome, parseLastPass } from './last-pass.js';
import { RECORDS_FILE, RecordStore, withoutProcesses } from './records.js';
import type { StateWriter } from './writer.js';

/** A disk that takes longer than this to save is not waited for. */
const SAVE_WITHIN_MS = 1000;
const LOAD_WITHIN_MS = 10_000;

export class Memory {
  readonly records: RecordStore;
  steps: ClockSteps;
  last: PassOutcome | undefined;

  /** Without a writer, as for a report or a dry run, it only reads. */
  constructor(
    private readonly stateDir: string,
    private readonly clock: Clock,
    private readonly writer: StateWriter | undefined,
  ) {
    this.records = new RecordStore(writer);
    this.steps = new ClockSteps(clock, undefined);
  }

  /** With `containing`, only the records that have one of those texts in them are read. */
  async load(containing?: readonly string[]): Promise<void> {
    const read = async (name: string): Promise<string> =>
      (await within(
        LOAD_WITHIN_MS,
        fs.readFile(`${this.stateDir}/${name}`, 'utf8').catch(() => ''),
      )) ?? '';
    const [lastText, recordsText] = await Promise.all([read(LAST_PASS_FILE), read(RECORDS_FILE)]);
    const last = parseLastPass(lastText);
    const running = last?.running ?? [];
    this.last = last;
    this.steps = new ClockSteps(this.clock, last);
    this.records.load(
      recordsText,
      last?.bootId === bootId()
        ? running
        : running.map((record) => ({ ...withoutProcesses(record), run: { newest: 0 } })),
      containing,
    );
  }

  /** Resolves to the failure, if `stateDir` refuses. */
  async save(outcome: PassOutcome): Promise<Error | undefined> {
    this.last = outcome;
    const text = (): string => JSON.stringify({ ...outcome, ...this.steps.toSave(), running: this.records.running() });
    const saving = Promise.all([this.records.flush(), this.writer?.save(LAST_PASS_FILE, text)]);
    return (await this.unlessSlow(saving))?.find(Boolean);
  }

  async saveRecords(): Promise<void> {
    await this.unlessSlow(this.records.flush());
  }

  private unlessSlow<Result>(saving: Promise<Result>): Promise<Result | undefined> {
    return within(Math.max(0, SAVE_WITHIN_MS - (this.writer?.busyForMs ?? 0)), saving);
  }
}
