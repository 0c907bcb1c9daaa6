#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cutap::report {

// A JSON value under construction, so that only the file that prints it compiles a JSON library.
//
//   report.json["copies"].push_back(Value::object({{"direction", "h2d"}, {"bytes", bytes}}));
//
// Strings may hold any bytes. NaN and Inf print as null. Members keep their order.
class Value {
 public:
  enum class Type : uint8_t { null, boolean, signed_integer, unsigned_integer, real, string, array, object };

  Value() = default;
  template <std::same_as<bool> T>
  Value(T value) : type_(Type::boolean), bits_(value) {}
  template <std::integral T>
  requires(!std::same_as<T, bool>) Value(T value)
      : type_(std::signed_integral<T> ? Type::signed_integer : Type::unsigned_integer),
        bits_(static_cast<uint64_t>(value)) {}
  Value(double value) : type_(Type::real), real_(value) {}
  Value(std::string value) : type_(Type::string), text_(std::move(value)) {}
  Value(std::string_view value) : Value(std::string(value)) {}
  Value(const char* value) : Value(std::string(value)) {}
  Value(const std::vector<std::string>& values);

  static Value array();
  static Value object(std::initializer_list<std::pair<std::string_view, Value>> members = {});

  // Finds or adds a member, and makes a null value an object. The reference lasts until another is added.
  Value& operator[](std::string_view key);
  // A member, or null.
  const Value& at(std::string_view key) const;
  // Makes a null value an array.
  void push_back(Value item);

  Type type() const { return type_; }
  uint64_t bits() const { return bits_; }
  double real() const { return real_; }
  const std::string& text() const { return text_; }
  const std::vector<std::string>& keys() const { return keys_; }
  // An array's items, or an object's members in the order of keys().
  const std::vector<Value>& items() const { return items_; }

 private:
  Type type_ = Type::null;
  uint64_t bits_ = 0;
  double real_ = 0;
  std::string text_;
  std::vector<std::string> keys_;
  std::vector<Value> items_;
};

}  // namespace cutap::report
