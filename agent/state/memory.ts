/** All that one run of the agent leaves for the next: task records, steps of the clock, and how the last pass ended. */
import fs from 'node:fs/promises';
import { bootId } from '../linux/clock.js';
import { within } from '../linux/deadline.js';
import { codeOf } from '../linux/sys.js';
import type { Clock } from '../model/clock.js';
import { messageOf } from '../text/errors.js';
import { ClockSteps } from './clock.js';
import { LAST_PASS_FILE, type PassOutcome, parseLastPass } from './last-pass.js';
import { RECORDS_FILE, RecordStore, withoutProcesses } from './records.js';
import type { StateWriter } from './writer.js';

/** A disk that takes longer than this to save is not waited for. */
const SAVE_WITHIN_MS = 1000;
const LOAD_WITHIN_MS = 10_000;

export class Memory {
  readonly records: RecordStore;
  clockSteps: ClockSteps;
  /** Why the records have not been read. They may keep logs longer than the node's settings do. */
  problem: string | undefined;
  last: PassOutcome | undefined;

  /** Without a writer, as for a report or a dry run, it only reads. */
  constructor(
    private readonly stateDir: string,
    private readonly clock: Clock,
    private readonly writer: StateWriter | undefined,
  ) {
    this.records = new RecordStore(writer);
    this.clockSteps = new ClockSteps(clock, undefined);
  }

  /** With `containing`, only the records that have one of those texts in them are read. */
  async load(containing?: readonly string[]): Promise<void> {
    let texts: string[];
    try {
      texts = await Promise.all([this.read(LAST_PASS_FILE), this.read(RECORDS_FILE)]);
      this.problem = undefined;
    } catch (error) {
      this.problem = `${this.stateDir} cannot be read (${messageOf(error)}), so every task counts as held until it can`;
      return;
    }
    const [lastText = '', recordsText = ''] = texts;
    const last = parseLastPass(lastText);
    const running = last?.running ?? [];
    this.last = last;
    this.clockSteps = new ClockSteps(this.clock, last);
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
    if (this.problem) {
      return undefined;
    }
    const text = (): string =>
      JSON.stringify({ ...outcome, ...this.clockSteps.toSave(), running: this.records.running() });
    const saving = Promise.all([this.records.flush(), this.writer?.save(LAST_PASS_FILE, text)]);
    return (await this.unlessSlow(saving))?.find(Boolean);
  }

  async saveRecords(): Promise<void> {
    if (!this.problem) {
      await this.unlessSlow(this.records.flush());
    }
  }

  /** Empty if there is no such file, or if it is not this user's to read. */
  private async read(name: string): Promise<string> {
    const reading = fs.readFile(`${this.stateDir}/${name}`, 'utf8').catch((error: unknown) => {
      if (['ENOENT', 'ENOTDIR', 'EACCES'].includes(codeOf(error) ?? '')) {
        return '';
      }
      throw error;
    });
    const text = await within(LOAD_WITHIN_MS, reading);
    if (text === undefined) {
      throw new Error('its disk does not answer');
    }
    return text;
  }

  private unlessSlow<Result>(saving: Promise<Result>): Promise<Result | undefined> {
    return within(Math.max(0, SAVE_WITHIN_MS - (this.writer?.busyForMs ?? 0)), saving);
  }
}
