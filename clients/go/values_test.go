package idemtoken_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"sync"
	"testing"
	"time"

	"idemtoken"
)

type model struct{ ID int }

type Audit struct{ ID int }

type row struct {
	model
	Note    sql.NullString
	Created time.Time
	Total   *big.Int
	Photo   []byte
	Parent  *row   `json:",omitempty"`
	Secret  string `json:"-"`
	lock    *sync.Mutex
}

type shadowing struct {
	model
	ID int
}

type ambiguous struct {
	model
	Audit
}

type stamped struct {
	time.Time
	Order int
}

type Chain struct {
	*Chain
	Order int
}

type computed struct{ Net int }

func (c computed) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]int{"Net": c.Net, "Gross": 2 * c.Net})
}

type writeOnly struct{ cents int }

func (w writeOnly) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]int{"cents": w.cents})
}

type readAsEuros int

func (cents *readAsEuros) UnmarshalJSON(text []byte) error {
	err := json.Unmarshal(text, (*int)(cents))
	*cents *= 100
	return err
}

type masked string

func (masked) MarshalJSON() ([]byte, error) { return []byte(`"***"`), nil }

type rounded struct{ Price float64 }

func (r rounded) MarshalJSON() ([]byte, error) {
	return []byte(fmt.Sprintf(`{"Price":%.2f}`, r.Price)), nil
}

type namedEmbedding struct {
	model `json:"model"`
}

var noon = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)

func duplicateOf[T any](t *testing.T, op idemtoken.Operation) (T, error) {
	outcome, err := idemtoken.Once(background, service(t), op, func(idemtoken.Grant) (result T, err error) {
		t.Error("the work ran again")
		return
	}, nil)
	return outcome.Result, err
}

func runTwice[T any](t *testing.T, result T) (isKept bool, replayed T, err error) {
	op := newOperation(t)
	first, err := idemtoken.Once(background, service(t), op, returning(result), nil)
	if err != nil {
		t.Fatal(err)
	}
	replayed, err = duplicateOf[T](t, op)
	return first.ResultKept, replayed, err
}

func isReplayed[T any](t *testing.T, result T) {
	t.Helper()
	if isKept, replayed, err := runTwice(t, result); !isKept || err != nil || !reflect.DeepEqual(replayed, result) {
		t.Errorf("kept: %v, and the duplicate got %#v, %v", isKept, replayed, err)
	}
}

func isNotKept[T any](t *testing.T, result T) {
	t.Helper()
	if isKept, replayed, err := runTwice(t, result); isKept || !errors.Is(err, idemtoken.ErrResultNotKept) {
		t.Errorf("kept: %v, and the duplicate got %#v, %v", isKept, replayed, err)
	}
}

func TestOrdinaryResultsAreReplayed(t *testing.T) {
	isReplayed(t, &row{model: model{7}, Note: sql.NullString{String: "\uFFFD", Valid: true}, Created: noon, Total: big.NewInt(1 << 62), Photo: []byte{255}})
	isReplayed(t, map[string]any{"id": 7.5, "lines": []any{"mug", true, nil}})
	isReplayed(t, map[int64]float64{1 << 62: 1e300})
	isReplayed(t, json.RawMessage(`{"id":1234567890123456789}`))
	isReplayed(t, shadowing{ID: 7})
	isReplayed(t, Chain{Order: 7})
	isReplayed(t, namedEmbedding{model{7}})
	isReplayed(t, []computed{{7}})
	isReplayed(t, struct{}{})
	isReplayed[*row](t, nil)
}

func TestAResultThatWouldChangeIsNotKept(t *testing.T) {
	loop := &row{}
	loop.Parent = loop
	isNotKept(t, loop)
	isNotKept(t, masked("GIFT-1234"))
	isNotKept(t, rounded{19.999})
	isNotKept(t, []row{{}, {Secret: "hunter2"}})
	isNotKept(t, row{lock: &sync.Mutex{}})
	isNotKept(t, shadowing{model: model{7}})
	isNotKept(t, ambiguous{model: model{7}})
	isNotKept(t, stamped{noon, 7})
	isNotKept(t, Chain{Chain: &Chain{Order: 7}})
	isNotKept(t, writeOnly{7})
	isNotKept(t, readAsEuros(7))
	isNotKept(t, map[string]big.Int{"total": *big.NewInt(7)})
	isNotKept(t, map[string]int{"\xff": 7})
	isNotKept(t, map[string]string{"idemtoken": "nothing"})
	isNotKept(t, struct{ Lazy func() int }{})
	isNotKept[fmt.Stringer](t, time.Second)
	for _, inAny := range []any{model{7}, noon, []int{7}, []any(nil), 1<<53 + 1, uint64(1 << 63)} {
		isNotKept(t, inAny)
	}
}

func TestAnotherProgramsResultIsReplayedOnlyWhole(t *testing.T) {
	stored := func(text string) idemtoken.Operation {
		op := newOperation(t)
		if _, err := idemtoken.Once(background, service(t), op, returning(json.RawMessage(text)), nil); err != nil {
			t.Fatal(err)
		}
		return op
	}
	if result, err := duplicateOf[model](t, stored(`{"id":7}`)); err != nil || result.ID != 7 {
		t.Error(result, err)
	}
	if result, err := duplicateOf[any](t, stored(`1e+300`)); err != nil || result != 1e300 {
		t.Error(result, err)
	}
	for _, text := range []string{`{"order_id":7}`, `{"id":"7"}`, `{"id":7.5}`, `[7]`} {
		if result, err := duplicateOf[model](t, stored(text)); !errors.Is(err, idemtoken.ErrResultNotKept) {
			t.Error(text, result, err)
		}
	}
}

func TestAFingerprintThatJSONWouldChangeIsRefusedBeforeTheClaim(t *testing.T) {
	for _, fingerprint := range []any{row{}, shadowing{}, ambiguous{}, stamped{}, *big.NewInt(7), []any{"\xff"}, map[string]int{"\xff": 7}} {
		op := newOperation(t)
		op.Fingerprint = fingerprint
		if _, err := idemtoken.Once(background, service(t), op, returning(1001), nil); err == nil || stateOf(t, op) != "unknown" {
			t.Errorf("%#v was taken", fingerprint)
		}
	}
}

func TestAFingerprintIsItsJSON(t *testing.T) {
	op := newOperation(t)
	op.Fingerprint = []any{noon, writeOnly{7}, struct{ model }{model{7}}, int64(1<<53 + 1)}
	if _, err := idemtoken.Once(background, service(t), op, returning(1001), nil); err != nil {
		t.Fatal(err)
	}
	op.Fingerprint = json.RawMessage(`["2027-01-01T12:00:00Z", {"cents": 7}, {"ID": 7}, 9007199254740993]`)
	if result, err := duplicateOf[int](t, op); result != 1001 || err != nil {
		t.Error(result, err)
	}
}
