import js from '@eslint/js';
import globals from 'globals';
import ts from 'typescript-eslint';

// A folder of agent/ imports only from the folders after it in this list.
const layers = 'cli web reports monitor history actions layouts events config linux policy model'.split(' ');

function importRule(folder, position) {
  const banned = layers.slice(0, position);
  // The archive knows nothing of task logs.
  if (folder === 'history') banned.push('actions', 'layouts');
  const upward = `^(\\.\\./)+(${[...banned, 'index\\.js'].join('|')})($|/)`;
  const message = `${folder}/ may not import from there: see docs/architecture.md.`;
  const paths = folder === 'linux' ? [] : [{ name: 'koffi', message: 'Only linux/ makes raw system calls.' }];
  return {
    files: [`agent/${folder}/**`],
    rules: {
      'no-restricted-imports': ['error', { paths, patterns: [{ regex: upward, message }] }],
      'no-restricted-syntax': [
        'error',
        { selector: `ImportExpression[source.value=/${upward.replaceAll('/', '\\u002F')}/]`, message },
      ],
    },
  };
}

export default ts.config(
  { ignores: ['dist', 'var'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ['agent/web/assets/*.js', 'test/browser/**'], languageOptions: { globals: globals.browser } },
  { files: ['test/**/*.ts'], extends: [ts.configs.recommended] },
  {
    files: ['agent/**/*.ts'],
    extends: [ts.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      '@typescript-eslint/no-confusing-void-expression': [
        'error',
        { ignoreArrowShorthand: true, ignoreVoidReturningFunctions: true },
      ],
    },
  },
  ...layers.map(importRule),
);
